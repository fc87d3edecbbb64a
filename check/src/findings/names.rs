//! Shortens the names of files and functions to what a user calls them.

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(super) fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// A C++ or Rust name without its template arguments, parameters and result.
pub fn short_name(name: &str) -> String {
    let mut short = String::new();
    let mut depth = 0usize;
    let mut rest = name.replace("(anonymous namespace)::", "");
    // Rust writes a trait's method as `<Type as Trait>::method`.
    if let Some((owner, method)) = rest.strip_prefix('<').and_then(|it| it.rsplit_once(">::")) {
        rest = format!("{}::{method}", owner.split(" as ").next().unwrap_or(owner));
    }
    for character in rest.chars() {
        let is_operator = short.trim_end_matches(['<', '>', '-', '=', '(']).ends_with("operator");
        match character {
            '<' | '>' | '(' | ')'
                if depth == 0
                    && is_operator
                    && (character != '(' || short.ends_with("operator")) =>
            {
                short.push(character)
            }
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    let parts: Vec<_> = short.split("::").filter(|part| !is_abi_namespace(part)).collect();
    let short = parts.join("::").replace(" const", "");
    let short = short.split(" [clone").next().unwrap_or_default();
    // What comes before a space is a result, unless the space is in an operator's name or in braces.
    let end = ["operator", "{"].iter().filter_map(|it| short.find(it)).min().unwrap_or(short.len());
    short[short[..end].rfind(' ').map_or(0, |space| space + 1)..].to_owned()
}

/// Thrust and CUB put their version and the targeted cards in every name.
fn is_abi_namespace(name: &str) -> bool {
    starts_with_any(name, &["THRUST_", "CUB_"]) && name.contains("_SM_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_templates_and_parameters() {
        for (long, short) in [
            ("main", "main"),
            ("void ns::free<float, a::b<int> >(a::b<int>&, void (*)(int)) const", "ns::free"),
            ("vector<float>::~vector()", "vector::~vector"),
            ("(anonymous namespace)::f(int) [clone .cold]", "f"),
            ("Stream::operator<<(int)", "Stream::operator<<"),
            ("Pointer<int>::operator->() const", "Pointer::operator->"),
            ("f()::{lambda(int)#1}::operator()(int) const", "f::{lambda#1}::operator()"),
            ("thrust::THRUST_300001_SM_900_NS::vector<int>::clear()", "thrust::vector::clear"),
            ("operator delete(void*)", "operator delete"),
            ("<app::Slice<T> as core::ops::Drop>::drop", "app::Slice::drop"),
        ] {
            assert_eq!(short_name(long), short);
        }
    }
}

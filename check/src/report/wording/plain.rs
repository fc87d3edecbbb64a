//! Numbers and names as text.

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In the largest unit that leaves a whole number, with one decimal unless that is zero.
pub fn size(bytes: u64) -> String {
    if bytes < 1024 {
        return count(bytes, "byte");
    }
    let mut value = bytes as f64 / 1024.0;
    let mut units = ["KiB", "MiB", "GiB", "TiB"].as_slice();
    while value >= 1023.95 && units.len() > 1 {
        value /= 1024.0;
        units = &units[1..];
    }
    format!("{} {}", format!("{value:.1}").trim_end_matches(".0"), units[0])
}

pub fn signal_name(signal: i32) -> String {
    const NAMES: [&str; 15] = [
        "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
        "PIPE", "ALRM", "TERM",
    ];
    let name = NAMES.get((signal as usize).wrapping_sub(1));
    name.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

/// Escapes what a terminal would act on: names come from the program's files and drivers.
pub fn printable(text: &str) -> String {
    let is_active = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|it| if is_active(it) { it.escape_default().to_string() } else { it.to_string() })
        .collect()
}

/// Makes any text safe in HTML and in XML, between tags or in quotes.
pub fn escape(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_in_the_largest_unit() {
        let sizes = [1, 1023, 1024, 1280, (1 << 20) - 1, 10 << 20, 3 << 29, 100 << 40];
        let expected =
            ["1 byte", "1023 bytes", "1 KiB", "1.2 KiB", "1 MiB", "10 MiB", "1.5 GiB", "100 TiB"];
        assert_eq!(sizes.map(super::size), expected);
    }
}

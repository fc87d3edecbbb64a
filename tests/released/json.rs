//! Compares a JSON document of today's with one that a release wrote.

use serde_json::Value;

/// Asserts that `today` has every field and list item of `stored`. It may have more. Of the fields
/// that are named in `varying`, such as an address or a message for people, only the type counts.
#[track_caller]
pub fn assert_has_all_of(today: &str, stored: &str, varying: &[&str]) {
    let [today, stored] = [today, stored].map(|text| {
        let mut document = serde_json::from_str(text).expect("a JSON document");
        mask(&mut document, varying, false);
        document
    });
    if let Err(difference) = includes(&today, &stored) {
        panic!("{difference}\nToday's document is {today:#}");
    }
}

fn mask(value: &mut Value, varying: &[&str], varies: bool) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                mask(field, varying, varying.contains(&name.as_str()));
            }
        }
        Value::Array(items) => {
            for item in items {
                mask(item, varying, varies);
            }
        }
        Value::String(_) if varies => *value = "<text>".into(),
        Value::Number(_) if varies => *value = "<number>".into(),
        _ => {}
    }
}

fn includes(today: &Value, released: &Value) -> Result<(), String> {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (name, released) in released {
                let today = today.get(name).ok_or_else(|| format!(".{name} is missing"))?;
                includes(today, released).map_err(|difference| format!(".{name}{difference}"))?;
            }
            Ok(())
        }
        (Value::Array(today), Value::Array(released)) => {
            let is_kept = |item| today.iter().any(|candidate| includes(candidate, item).is_ok());
            match released.iter().find(|item| !is_kept(item)) {
                Some(item) => Err(format!(" has nothing like {item}")),
                None => Ok(()),
            }
        }
        _ if today == released => Ok(()),
        _ => Err(format!(" was {released}, and is {today}")),
    }
}

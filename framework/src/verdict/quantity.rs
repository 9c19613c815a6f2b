//! Kubernetes' quantities, such as `500m` and `1Gi`.

use serde_json::Value;

/// Digits and a power of ten, in the one form that equal quantities share.
pub(super) fn parse(value: &Value) -> Option<(i128, i32)> {
    let text = value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))?;
    let (number, suffix) = text
        .split_at(text.find(|it: char| !it.is_ascii_digit() && !"+-.".contains(it)).unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position = |suffixes: &[&str]| {
        suffixes.iter().position(|it| *it == suffix).and_then(|it| i32::try_from(it).ok())
    };
    let (factor, power) = match (
        position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]),
        position(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
    ) {
        (Some(decimal), _) => (1, 3 * decimal - 9),
        (_, Some(binary)) => (1_i128 << (10 * binary), 0),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let mut digits = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(factor)?;
    let mut power = if digits == 0 { 0 } else { power - i32::try_from(fraction.len()).ok()? };
    while digits != 0 && digits % 10 == 0 {
        (digits, power) = (digits / 10, power + 1);
    }
    Some((digits, power))
}

/// Compares two specs as Kubernetes' controllers do, to whom `1Gi` and `1073741824` are the same.
pub(crate) fn is_same_spec(one: &Value, other: &Value) -> bool {
    const QUANTITIES: [&str; 5] = ["limits", "requests", "overhead", "sizeLimit", "divisor"];
    let is_same_field = |key: &str| {
        if QUANTITIES.contains(&key) {
            are_same(&one[key], &other[key])
        } else {
            is_same_spec(&one[key], &other[key])
        }
    };
    match (one, other) {
        _ if one == other => true,
        (Value::Object(fields), Value::Object(others)) => fields
            .keys()
            .chain(others.keys().filter(|key| !fields.contains_key(*key)))
            .all(|key| is_same_field(key)),
        (Value::Array(items), Value::Array(others)) => {
            items.len() == others.len()
                && items.iter().zip(others).all(|(item, other)| is_same_spec(item, other))
        }
        _ => false,
    }
}

/// Of two quantities, or two mappings of them.
pub(crate) fn are_same(one: &Value, other: &Value) -> bool {
    match (one.as_object(), other.as_object()) {
        (Some(fields), Some(others)) => {
            fields.len() == others.len() && fields.iter().all(|(key, it)| are_same(it, &other[key]))
        }
        _ => one == other || parse(one).is_some_and(|it| Some(it) == parse(other)),
    }
}

#[allow(clippy::cast_precision_loss, reason = "equal quantities have equal digits")]
pub(super) fn number(value: &Value) -> Option<f64> {
    parse(value).map(|(digits, power)| digits as f64 * 10_f64.powi(power))
}

/// What is absent, or no quantity, is zero.
pub(crate) fn approximate(value: &Value) -> f64 {
    number(value).unwrap_or(0.0)
}

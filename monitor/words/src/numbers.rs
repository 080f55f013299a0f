//! Formats numbers for people.

/// Formats a number with commas between its thousands, and with at most one decimal, or two if it
/// is below 1.
pub(crate) fn number(value: f64) -> String {
    let scale = if value.abs() < 1.0 { 100.0 } else { 10.0 };
    // Adding 0.0 turns a negative zero into a plain one.
    let mut text = ((value * scale).round() / scale + 0.0).to_string();
    let mut place = text.find('.').unwrap_or(text.len());
    while place > 3 + usize::from(value < 0.0) {
        place -= 3;
        text.insert(place, ',');
    }
    text
}

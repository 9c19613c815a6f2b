use crate::base::text;
use crate::timeline::ControllerRecord;

/// Denials come first, since they explain the most.
pub(crate) fn controller(record: &ControllerRecord) -> Vec<String> {
    let mut lines: Vec<_> = record.denials.iter().map(|right| format!("denied: {right}")).collect();
    lines.extend(record.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(record.failures.iter().map(|failure| format!("request failed: {}", text::quoted(failure))));
    lines
        .extend(super::deployed::collapsed(&record.output.text(), 10).iter().map(|line| format!("| {line}")));
    if lines.is_empty() {
        lines.push(
            if record.rights.is_empty() {
                "it has logged nothing, and no request of its is known"
            } else {
                "it has logged nothing"
            }
            .to_owned(),
        );
    }
    [format!("{}:", text::name("operator", &record.name))]
        .into_iter()
        .chain(lines.into_iter().map(|line| format!("  {line}")))
        .collect()
}

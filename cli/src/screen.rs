//! What `kindtest run` shows: a live line for each workload on a terminal, plain lines elsewhere.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write;
use std::time::Duration;

use console::{Style, StyledObject, Term};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use kindtest::Update;

use crate::verdict::Verdict;

const DIM: Style = Style::new().dim();
const RED: Style = Style::new().red().bold();
const GREEN: Style = Style::new().green().bold();
const YELLOW: Style = Style::new().yellow();

pub struct Screen {
    term: Term,
    is_live: bool,
    has_color: bool,
    bars: MultiProgress,
    workloads: HashMap<String, ProgressBar>,
}

impl Screen {
    pub fn new(to_stderr: bool) -> Self {
        let (term, target) = if to_stderr {
            (Term::stderr(), ProgressDrawTarget::stderr())
        } else {
            (Term::stdout(), ProgressDrawTarget::stdout())
        };
        let is_live = !target.is_hidden();
        // By convention an empty NO_COLOR counts as unset, but console takes it for set.
        let has_color = is_live && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let bars = MultiProgress::with_draw_target(target);
        Self { term, is_live, has_color, bars, workloads: HashMap::new() }
    }

    pub fn track(&mut self, workload: &str) {
        let bar = self.bars.add(ProgressBar::new_spinner().with_prefix(workload.to_owned()));
        if self.is_live {
            let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {prefix}: {wide_msg}");
            bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        self.workloads.insert(workload.to_owned(), bar);
    }

    /// Takes a workload's live line away.
    pub fn settle(&mut self, workload: &str) {
        if let Some(bar) = self.workloads.remove(workload) {
            bar.finish_and_clear();
        }
    }

    pub fn updates(&self, updates: Vec<Update>) {
        let mut text = String::new();
        for update in updates {
            let _ = match update {
                Update::State { object, summary, .. } => match self.workloads.get(&object) {
                    Some(bar) if self.is_live => {
                        bar.set_message(summary);
                        Ok(())
                    }
                    Some(_) => writeln!(text, "{object}: {summary}"),
                    None => Ok(()),
                },
                Update::Log { source, line, .. } => {
                    writeln!(text, "{} {line}", self.paint(DIM, &format!("{source} |")))
                }
                Update::Warning { object, message, .. } => {
                    writeln!(text, "{} {object}: {message}", self.paint(YELLOW, "warning"))
                }
                _ => Ok(()),
            };
        }
        self.print(&text);
    }

    pub fn verdict(&self, verdict: &Verdict) {
        let mark = if verdict.outcome.is_ok() { self.paint(GREEN, "PASS") } else { self.paint(RED, "FAIL") };
        self.print(&format!("{mark} {}\n", verdict.text()));
    }

    pub fn tally(&self, verdicts: &[Verdict]) {
        if verdicts.len() > 1 {
            let passed = verdicts.iter().filter(|verdict| verdict.outcome.is_ok()).count();
            self.print(&format!("{passed} of {} passed\n", verdicts.len()));
        }
    }

    fn paint<'a>(&self, style: Style, text: &'a str) -> StyledObject<&'a str> {
        style.force_styling(self.has_color).apply_to(text)
    }

    fn print(&self, text: &str) {
        if !text.is_empty() {
            let _ = self.bars.suspend(|| (&self.term).write_all(text.as_bytes()));
        }
    }
}

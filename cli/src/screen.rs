//! What `kindtest run` shows: a live line for each workload on a terminal, plain lines elsewhere.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write as _;
use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use console::{Style, StyledObject, Term};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use kindtest::Update;

use crate::printer::Printer;
use crate::verdict::{Findings, Verdict};

const DIM: Style = Style::new().dim();
const RED: Style = Style::new().red().bold();
const GREEN: Style = Style::new().green().bold();
const YELLOW: Style = Style::new().yellow();

pub struct Screen {
    printer: Printer,
    is_live: bool,
    has_color: bool,
    bars: MultiProgress,
    workloads: RefCell<HashMap<String, ProgressBar>>,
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
        let live_lines = bars.clone();
        let write = move |text: &str| {
            // Suspending takes a lock, which a blocked write must not hold against the other thread.
            let write = || drop((&term).write_all(text.as_bytes()));
            if is_live { live_lines.suspend(write) } else { write() }
        };
        Self { printer: Printer::new(write), is_live, has_color, bars, workloads: RefCell::default() }
    }

    /// One that collects its text, for a run beside others.
    pub fn collecting(text: Arc<Mutex<String>>) -> Self {
        let printer =
            Printer::new(move |more| text.lock().unwrap_or_else(PoisonError::into_inner).push_str(more));
        let bars = MultiProgress::with_draw_target(ProgressDrawTarget::hidden());
        Self { printer, is_live: false, has_color: false, bars, workloads: RefCell::default() }
    }

    pub fn say_simulated(&self) {
        let notice = "no container runs; pods that are meant to end exit with 0, and the others are ready";
        self.printer.print(format!("{}: {notice}\n", self.paint(YELLOW, "simulated")));
    }

    pub fn track(&self, workload: &str) {
        let bar = self.bars.add(ProgressBar::new_spinner().with_prefix(workload.to_owned()));
        if self.is_live {
            let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {prefix}: {wide_msg}");
            bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        self.workloads.borrow_mut().insert(workload.to_owned(), bar);
    }

    /// It shows only on a terminal.
    pub fn progress_bar(&self, of: &'static str) -> ProgressBar {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {prefix}, {elapsed}");
        let bar = ProgressBar::no_length()
            .with_prefix(of)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let bar = self.bars.add(bar);
        if self.is_live {
            bar.enable_steady_tick(Duration::from_millis(250));
        }
        bar
    }

    pub fn updates(&self, updates: Vec<Update>) {
        let mut text = String::new();
        for update in updates {
            let _ = match update {
                Update::State { object, summary, .. } => match self.workloads.borrow().get(&object) {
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
        if !text.is_empty() && !self.printer.is_behind() {
            self.printer.print(text);
        }
    }

    pub fn warning(&self, object: &str, message: &str) {
        self.printer.print(format!("{} {object}: {message}\n", self.paint(YELLOW, "warning")));
    }

    pub fn verdict(&self, verdict: &Verdict) {
        self.untrack(&verdict.subject);
        self.printer.print(format!("{} {}\n", self.mark(verdict.outcome.is_ok()), verdict.text()));
    }

    pub fn note(&self, note: &str) {
        self.printer.print(format!("{} {note}\n", self.paint(YELLOW, "NOTE")));
    }

    /// Prints what has no verdict, and the tally.
    pub fn conclude(&self, findings: &Findings) {
        findings.notes.iter().for_each(|note| self.note(note));
        for skipped in &findings.not_judged {
            self.printer.print(format!("{} {}\n", self.paint(YELLOW, "SKIP"), skipped.text()));
        }
        if findings.verdicts.len() + findings.not_judged.len() > 1 {
            self.print(format!("{}\n", findings.tally()));
        }
    }

    /// Returns once everything is written.
    pub fn finish(self) {
        self.printer.finish();
    }

    pub fn print(&self, text: String) {
        self.printer.print(text);
    }

    /// Ends the live line of that name.
    pub fn untrack(&self, name: &str) {
        if let Some(bar) = self.workloads.borrow_mut().remove(name) {
            bar.finish_and_clear();
        }
    }

    pub fn mark(&self, has_passed: bool) -> StyledObject<&'static str> {
        if has_passed { self.paint(GREEN, "PASS") } else { self.paint(RED, "FAIL") }
    }

    fn paint<'a>(&self, style: Style, text: &'a str) -> StyledObject<&'a str> {
        style.force_styling(self.has_color).apply_to(text)
    }
}

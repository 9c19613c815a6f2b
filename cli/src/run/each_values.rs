//! `--each-values`: a run for each file of values, side by side, and one summary of them.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kindtest::serde_json::{Value, json};
use kindtest::{Error, Result};

use super::input::{self, Input};
use super::releases::Variant;
use super::{complete_report, in_namespace, publish};
use crate::arguments::Run;
use crate::output::warn;
use crate::screen::Screen;
use crate::verdict::{Findings, Verdict};

/// No more are started at once, however many `KINDTEST_PARALLEL` admits.
const MOST_AT_ONCE: usize = 16;

/// How the run for one file has ended.
struct Ended {
    variant: Variant,
    findings: Findings,
    time: Duration,
    /// Its `report.json`, or null if there is none.
    report: Value,
}

/// The error says why that is bad usage.
pub fn variants(paths: &[PathBuf]) -> Result<Vec<Variant>, String> {
    let mut files = Vec::new();
    for path in paths {
        let mut found = vec![path.clone()];
        if path.is_dir() {
            found = input::entries(path).map_err(|error| format!("{error:#}"))?;
            for other in
                found.extract_if(.., |it| !it.as_os_str().as_encoded_bytes().ends_with(b"-values.yaml"))
            {
                warn(format_args!(
                    "warning: {} is left out, since its name does not end in -values.yaml",
                    printable(&other)
                ));
            }
        }
        if found.is_empty() {
            return Err(format!("the folder {} holds no *-values.yaml", printable(path)));
        } else if let Some(absent) = found.iter().find(|it| !it.is_file()) {
            return Err(format!("there is no file {}", printable(absent)));
        }
        files.extend(found);
    }
    let mut variants: Vec<Variant> = Vec::new();
    for (file, number) in files.into_iter().zip(1..) {
        // It names a folder, and stands in a link.
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
        let mut title =
            file.file_stem().unwrap_or_default().to_string_lossy().replace(|it| !is_plain(it), "_");
        while variants.iter().any(|other| other.title.eq_ignore_ascii_case(&title)) {
            let _ = write!(title, "-{number}");
        }
        variants.push(Variant { file, title, number });
    }
    Ok(variants)
}

fn printable(path: &Path) -> String {
    path.display().to_string().replace(char::is_control, "?")
}

pub async fn run(
    options: Run,
    input: Input,
    variants: Vec<Variant>,
    report_dir: Option<PathBuf>,
) -> Result<u8> {
    // Otherwise each run would fail for want of it, and only after the others' attempts.
    options.spec.builder().start().await?;
    let (screen, shared) = (Screen::new(options.json), Arc::new((options, input, report_dir)));
    let one = async |variant: Variant| {
        let (title, (sender, receiver), shared) =
            (variant.title.clone(), tokio::sync::oneshot::channel(), shared.clone());
        screen.track(&title);
        // To kindtest, a thread with a name of its own is a test of its own.
        let work =
            move || drop(sender.send(on_this_thread(&shared.0, &shared.1, variant, shared.2.as_deref())));
        std::thread::Builder::new().name(title.clone()).stack_size(8 << 20).spawn(work)?;
        let (ended, printed) = receiver.await.map_err(Error::other)??;
        screen.untrack(&title);
        screen.print(format!("== {}\n{printed}\n", printable(&ended.variant.file)));
        Ok::<_, Error>(ended)
    };
    let all: Vec<_> = stream::iter(variants).map(one).buffer_unordered(MOST_AT_ONCE).collect().await;
    let mut all = all.into_iter().collect::<Result<Vec<_>>>()?;
    all.sort_by_key(|it| it.variant.number);

    for ended in &all {
        screen.print(format!(
            "{} {}: {}\n",
            screen.mark(ended.has_passed()),
            ended.variant.title,
            ended.summary()
        ));
    }
    let tally = format!(
        "{} of {} files of values passed",
        all.iter().filter(|it| it.has_passed()).count(),
        all.len()
    );
    screen.print(format!("{tally}\n"));
    screen.finish();
    if let (options, _, Some(folder)) = &*shared {
        let summary = json_summary(&all);
        std::fs::write(folder.join("summary.json"), format!("{summary:#}\n"))?;
        std::fs::write(folder.join("index.html"), page(&tally, &all))?;
        publish(options, &summary, all.iter().map(|it| (it.variant.title.as_str(), &it.findings)))?;
    }
    Ok(all.iter().map(|it| it.findings.exit_code()).max().unwrap_or(0))
}

/// Also returns what it has printed.
fn on_this_thread(
    options: &Run,
    input: &Input,
    variant: Variant,
    report_dir: Option<&Path>,
) -> Result<(Ended, String)> {
    let (began, printed) = (Instant::now(), Arc::new(Mutex::new(String::new())));
    let (screen, folder) =
        (Screen::collecting(printed.clone()), report_dir.map(|it| it.join(&variant.title)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (findings, report) = match runtime.block_on(Box::pin(in_namespace(
        options,
        input,
        Some(&variant),
        folder.as_deref(),
        &screen,
    ))) {
        Ok(findings) => {
            let report = folder.and_then(|it| complete_report(&it, &findings).ok());
            (findings, report.unwrap_or_default())
        }
        Err(error) => {
            let verdict = Verdict::new("namespace", began, Err(error));
            screen.verdict(&verdict);
            (Findings { verdicts: vec![verdict], ..Findings::default() }, Value::Null)
        }
    };
    screen.finish();
    let printed = printed.lock().unwrap_or_else(PoisonError::into_inner).clone();
    Ok((Ended { variant, findings, time: began.elapsed(), report }, printed))
}

impl Ended {
    fn has_passed(&self) -> bool {
        self.findings.exit_code() == 0
    }

    /// The headline of its first failure, or else its tally.
    fn summary(&self) -> String {
        match self.findings.verdicts.iter().find(|it| it.outcome.is_err()) {
            Some(failure) => {
                let text = failure.text();
                // Where Helm has refused, its own words say more than its command line.
                let helms = text
                    .lines()
                    .find_map(|line| line.strip_prefix("  | Error: "))
                    .filter(|_| text.starts_with("`helm "));
                helms.or(text.lines().next()).unwrap_or_default().to_owned()
            }
            None => format!("{}, in {:.1}s", self.findings.tally(), self.time.as_secs_f64()),
        }
    }
}

fn json_summary(all: &[Ended]) -> Value {
    let outcome = |has_passed| if has_passed { "passed" } else { "failed" };
    let run = |it: &Ended| {
        let mut run = json!({
            "values": it.variant.file.to_string_lossy(), "folder": it.variant.title,
            "outcome": outcome(it.has_passed()), "summary": it.summary(),
        });
        for field in ["verdicts", "not_judged", "assumed", "set_aside"] {
            run[field] = it.report[field].clone();
        }
        run
    };
    let runs: Value = all.iter().map(run).collect();
    json!({"version": 1, "generator": "kindtest", "outcome": outcome(all.iter().all(Ended::has_passed)), "runs": runs})
}

fn page(tally: &str, all: &[Ended]) -> String {
    let row = |it: &Ended| {
        let (outcome, title) = (if it.has_passed() { "passed" } else { "failed" }, &it.variant.title);
        let name = if it.report.is_null() {
            title.clone()
        } else {
            format!(r#"<a href="{title}/index.html">{title}</a>"#)
        };
        let summary = it.summary().replace('&', "&amp;").replace('<', "&lt;");
        format!("<tr><td class={outcome}>{outcome}<td>{name}<td>{summary}\n")
    };
    let rows: Vec<_> = all.iter().map(row).collect();
    include_str!("each_values.html").replace("TALLY", tally).replace("ROWS", &rows.concat())
}

//! `kindtest run`.

mod hooks;
mod input;
mod judge;

use std::path::Path;
use std::time::Instant;

use kindtest::serde_json::{self, Value, json};
use kindtest::{PodScript, Result, TestNamespace, When};

use crate::arguments::Run;
use crate::exit::{BAD_INPUT, exit_code};
use crate::junit;
use crate::output::{say, warn};
use crate::screen::Screen;
use crate::verdict::{NotJudged, Verdict};
use input::Input;
use judge::Judge;

pub async fn run(options: Run) -> Result<u8> {
    let input = Input::read(&options)?;
    if let Some(why) = input.why_pointless(&options) {
        warn(why);
        return Ok(BAD_INPUT);
    }
    // GitHub's annotations come with a report.
    let needs_report = options.json || std::env::var_os("GITHUB_ACTIONS").is_some();
    let scratch = (needs_report && options.report_dir.is_none()).then(tempfile::tempdir).transpose()?;
    let report_dir = options.report_dir.as_deref().or(scratch.as_ref().map(tempfile::TempDir::path));
    if let Some(folder) = report_dir
        && let Err(error) = std::fs::create_dir_all(folder)
    {
        warn(format_args!("cannot use {} for the report: {error}", folder.display()));
        return Ok(BAD_INPUT);
    }

    let title = options.files[0]
        .file_stem()
        .filter(|stem| *stem != "-")
        .map_or("stdin".into(), |it| it.to_string_lossy());
    let builder = TestNamespace::builder().standalone().name(&title).cluster(options.spec.builder());
    let builder = if options.keep { builder.keep(When::Always) } else { builder };
    let builder = if options.spec.simulate { builder.simulated() } else { builder };
    let builder = match report_dir {
        Some(folder) => builder.report(When::Always).report_dir(folder),
        None => builder.report(When::Never),
    };
    let namespace = builder.create().await?;
    let screen = Screen::new(options.json);
    if options.spec.simulate {
        namespace.script([], PodScript::new().for_batch_pods().exit(0));
        screen.say_simulated();
    }
    let (mut verdicts, not_judged) = Judge::run(&namespace, &options, &screen, input).await;

    // The verdicts' errors are still alive here, which is what marks the run as failed.
    let began = Instant::now();
    if let Err(error) = namespace.close().await {
        verdicts.push(Verdict::new("cleanup", began, Err(error)));
        screen.verdict(&verdicts[verdicts.len() - 1]);
    }
    screen.finish(&verdicts, &not_judged);
    if let Some(folder) = report_dir {
        publish(&options, folder, &title, &verdicts, &not_judged)?;
    }
    Ok(verdicts.iter().filter_map(|verdict| verdict.outcome.as_ref().err()).map(exit_code).max().unwrap_or(0))
}

fn publish(
    options: &Run,
    folder: &Path,
    title: &str,
    verdicts: &[Verdict],
    not_judged: &[NotJudged],
) -> Result {
    let file = folder.join("report.json");
    let mut report: Value = serde_json::from_slice(&std::fs::read(&file)?)?;
    let verdict =
        |it: &Verdict| json!({"subject": it.subject, "passed": it.outcome.is_ok(), "text": it.text()});
    report["verdicts"] = verdicts.iter().map(verdict).collect();
    report["not_judged"] =
        not_judged.iter().map(|it| json!({"subject": it.subject, "why": it.why})).collect();
    std::fs::write(file, format!("{report:#}\n"))?;
    if options.json {
        say(format_args!("{report:#}"));
    }
    if options.report_dir.is_some() {
        std::fs::write(folder.join("junit.xml"), junit::render(title, verdicts, not_judged)?)?;
        warn(format_args!("report: {}", folder.join("index.html").display()));
    }
    Ok(())
}

//! `kindtest run`.

mod crash_test;
mod each_values;
mod hooks;
mod input;
mod judge;
mod operator;
mod releases;
mod rendered;

use std::path::Path;
use std::time::Instant;

use kindtest::serde_json::{self, Value, json};
use kindtest::{NamespaceBuilder, Result, TestNamespace, When};

use crate::arguments::Run;
use crate::exit::BAD_INPUT;
use crate::junit;
use crate::output::{say, warn};
use crate::screen::Screen;
use crate::verdict::{Findings, Verdict};
use input::Input;
use judge::Judge;
use releases::Variant;

pub async fn run(mut options: Run) -> Result<u8> {
    // `--each-values` takes any number of words, so it also takes a chart that follows it.
    options
        .files
        .extend(options.each_values.extract_if(1.min(options.each_values.len()).., |it| input::is_chart(it)));
    let input = Input::read(&options).await?;
    let variants =
        input.why_pointless(&options).map_or_else(|| each_values::variants(&options.each_values), Err);
    let variants = match variants {
        Ok(variants) => variants,
        Err(why) => {
            warn(why);
            return Ok(BAD_INPUT);
        }
    };
    // GitHub's annotations come with a report.
    let needs_report = options.json || std::env::var_os("GITHUB_ACTIONS").is_some();
    let scratch = (needs_report && options.report_dir.is_none()).then(tempfile::tempdir).transpose()?;
    let report_dir = options.report_dir.clone().or(scratch.as_ref().map(|it| it.path().to_owned()));
    if let Some(folder) = &report_dir
        && let Err(error) = std::fs::create_dir_all(folder)
    {
        warn(format_args!("cannot use {} for the report: {error}", folder.display()));
        return Ok(BAD_INPUT);
    }
    if !variants.is_empty() {
        return each_values::run(options, input, variants, report_dir).await;
    }

    let screen = Screen::new(options.json);
    let findings = in_namespace(&options, &input, None, report_dir.as_deref(), &screen).await;
    screen.finish();
    let findings = findings?;
    if let Some(folder) = &report_dir {
        let report = complete_report(folder, &findings)?;
        publish(&options, &report, [(title(&options).as_str(), &findings)])?;
    }
    Ok(findings.exit_code())
}

fn title(options: &Run) -> String {
    options.files[0]
        .file_stem()
        .filter(|stem| *stem != "-")
        .map_or("stdin".into(), |it| it.to_string_lossy().into_owned())
}

fn namespace(options: &Run) -> NamespaceBuilder {
    let mut builder =
        TestNamespace::builder().standalone().name(&title(options)).cluster(options.spec.builder());
    if options.spec.simulate {
        builder = builder.simulated().play_other_namespaces().set_webhooks_aside();
    }
    if options.no_assume { builder } else { builder.assume_created() }
}

/// Judges the input in a fresh namespace, and removes that.
async fn in_namespace(
    options: &Run,
    input: &Input,
    variant: Option<&Variant>,
    report_dir: Option<&Path>,
    screen: &Screen,
) -> Result<Findings> {
    let mut builder = namespace(options);
    if variant.is_some() {
        builder = builder.apart();
    }
    if options.keep {
        builder = builder.keep(When::Always);
    }
    builder = match report_dir {
        Some(folder) => builder.report(When::Always).report_dir(folder),
        None => builder.report(When::Never),
    };
    let namespace = builder.create().await?;
    if options.spec.simulate {
        screen.say_simulated();
    }
    let mut findings = Judge::run(&namespace, options, screen, input, variant).await;

    // The verdicts' errors are still alive here, which is what marks the run as failed.
    let began = Instant::now();
    if let Err(error) = namespace.close().await {
        let verdict = Verdict::new("cleanup", began, Err(error));
        screen.verdict(&verdict);
        findings.verdicts.push(verdict);
    }
    if options.operator.crash_test && findings.exit_code() == 0 {
        crash_test::run(options, input, screen, &mut findings).await;
    }
    screen.conclude(&findings);
    Ok(findings)
}

/// Adds the verdicts to the `report.json` that the library has written, and returns that.
fn complete_report(folder: &Path, findings: &Findings) -> Result<Value> {
    let file = folder.join("report.json");
    let mut report: Value = serde_json::from_slice(&std::fs::read(&file)?)?;
    let verdict =
        |it: &Verdict| json!({"subject": it.subject, "passed": it.outcome.is_ok(), "text": it.text()});
    report["verdicts"] = findings.verdicts.iter().map(verdict).collect();
    report["not_judged"] =
        findings.not_judged.iter().map(|it| json!({"subject": it.subject, "why": it.why})).collect();
    // The library has written it before any round of a crash test.
    if findings.exit_code() != 0 {
        report["outcome"] = "failed".into();
    }
    std::fs::write(file, format!("{report:#}\n"))?;
    Ok(report)
}

fn publish<'a>(
    options: &Run,
    report: &Value,
    runs: impl IntoIterator<Item = (&'a str, &'a Findings)>,
) -> Result {
    if options.json {
        say(format_args!("{report:#}"));
    }
    if let Some(folder) = &options.report_dir {
        std::fs::write(folder.join("junit.xml"), junit::render(runs)?)?;
        warn(format_args!("report: {}", folder.join("index.html").display()));
    }
    Ok(())
}

//! `kindtest run`: from flags to a [`Run`], and from its findings to an exit code.

use std::path::Path;
use std::sync::Arc;

use kindtest::{CrashTest, Finding, Result, Run, TestNamespace, When};

use crate::arguments;
use crate::exit::exit_code;
use crate::output::{say, warn};
use crate::screen::Screen;

pub async fn run(mut flags: arguments::Run) -> Result<u8> {
    // `--each-values` takes any number of words, so it also takes a chart that follows it.
    let later_words = 1.min(flags.each_values.len())..;
    flags.files.extend(flags.each_values.extract_if(later_words, |path| path.join("Chart.yaml").is_file()));

    // GitHub's annotations come with a report.
    let needs_report = flags.json || std::env::var_os("GITHUB_ACTIONS").is_some();
    let scratch = (needs_report && flags.report_dir.is_none()).then(tempfile::tempdir).transpose()?;
    let report_dir = flags.report_dir.as_deref().or(scratch.as_ref().map(tempfile::TempDir::path));

    let screen = Arc::new(Screen::new(flags.json, flags.spec.simulate));
    let listener = screen.clone();
    let run = described(&flags).on_progress(move |title, progress| listener.show(title, progress));
    let findings = report_dir.into_iter().fold(run, Run::report_dir).findings().await;
    if let Ok(findings) = &findings {
        screen.summarize(findings);
    }
    screen.finish();
    let findings = findings?;

    if let Some(report) = findings.report().filter(|_| flags.json) {
        say(std::fs::read_to_string(report)?.trim_end());
    }
    if let Some(folder) = &flags.report_dir {
        warn(format_args!("report: {}", folder.join("index.html").display()));
    }
    Ok(findings.all().filter_map(Finding::error).map(|error| exit_code(&error)).max().unwrap_or(0))
}

fn described(flags: &arguments::Run) -> Run {
    let mut namespace = TestNamespace::builder().cluster(flags.spec.builder()).report(When::Never);
    if flags.keep {
        namespace = namespace.keep(When::Always);
    }
    let mut run = Run::new(&flags.files).namespace(namespace);

    let switches = [
        (flags.recursive, Run::recursive as fn(Run) -> Run),
        (flags.override_namespace, Run::override_namespace),
        (flags.allow_other_namespaces, Run::allow_other_namespaces),
        (flags.trigger_cronjobs, Run::trigger_cronjobs),
        (flags.no_wait, Run::no_wait),
        (flags.spec.simulate, Run::simulate),
        (flags.no_assume, Run::no_assume),
    ];
    for (is_on, switch) in switches {
        run = if is_on { switch(run) } else { run };
    }
    run = flags.var.iter().fold(run, |run, (name, value)| run.var(name, value));
    run = flags.load_image.iter().map(String::as_str).fold(run, Run::load_image);
    run = flags.allow.iter().map(String::as_str).fold(run, Run::allow);
    run = flags.install.iter().fold(run, Run::install);
    run = flags.expect.iter().fold(run, Run::expect);
    run = flags.hold.into_iter().fold(run, Run::hold);
    run = flags.limits.timeout.into_iter().fold(run, Run::timeout);
    run = flags.limits.patience.into_iter().fold(run, Run::patience);

    run = flags.set.iter().map(String::as_str).fold(run, Run::set);
    run = flags.values.iter().fold(run, Run::values);
    run = flags.each_values.iter().fold(run, Run::each_values);
    run = flags.upgrade_from.iter().fold(run, Run::upgrade_from);
    run = flags.upgrade_from_ref.as_deref().into_iter().fold(run, Run::upgrade_from_ref);

    let operator = &flags.operator;
    run = operator.command.as_deref().into_iter().fold(run, Run::operator);
    run = operator.instead_of.as_deref().into_iter().fold(run, Run::instead_of);
    run = operator.quiet_time.into_iter().fold(run, Run::quiet_time);
    if operator.crash_test { run.crash_test(crash_test(operator)) } else { run }
}

fn crash_test(flags: &arguments::Operator) -> CrashTest {
    let mut test = CrashTest::new().at_once(flags.at_once.get());
    for exemption in &flags.exempt {
        let (resource, path) = exemption.split_once(':').unwrap_or((exemption, ""));
        test = test.exempt(resource, path);
    }
    flags.round.as_deref().into_iter().fold(test, CrashTest::round)
}

/// For a command line that cannot be parsed. In CI, an earlier run's report would otherwise be published as this one's.
pub fn remove_earlier_report() {
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let apart = words.windows(2).find(|pair| pair[0] == "--report-dir").map(|pair| pair[1].as_str());
    let folder = apart.or_else(|| words.iter().find_map(|word| word.strip_prefix("--report-dir=")));
    let holds_input = |folder: &&str| {
        words.iter().any(|word| Path::new(word).starts_with(Path::new(folder).join("objects")))
    };
    if let Some(folder) = folder.filter(|folder| !folder.is_empty() && !holds_input(folder)) {
        Run::remove_report(folder);
    }
}

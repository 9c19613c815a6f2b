//! A container that prints a gibibyte. The resilience suite has the same at a size that suits CI.

use kindtest::prelude::*;

const SCRIPT: &str = "echo first; until [ -e /tmp/go ]; do sleep 0.2; done; \
    yes $(printf %016000d 0) | head -c $((1 << 30)); sleep 1; echo; echo last";

/// Panics unless the log's head and tail are kept in bounded memory. Returns the figures.
pub async fn run() -> kindtest::Result<String> {
    let ns = TestNamespace::builder().name("soak-flood").create().await?;
    let job = ns.jobs().create(JobBuilder::new("flood").shell(SCRIPT)).await?;
    job.log_line("first").await?;
    job.pods().first().await?.exec(["touch", "/tmp/go"]).await?;
    job.completed().within(Duration::from_mins(10)).await?;
    let log = job.logs().await?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak: usize = peak.trim().trim_end_matches(" kB").parse().unwrap();
    let figures =
        format!("of a log of 1 GiB, {} KiB were kept, in {} MiB of memory", log.len() >> 10, peak >> 10);
    assert!(log.starts_with("first\n") && log.ends_with("\nlast\n"), "the log lacks its head or its tail");
    assert!(log.len() < 2 << 20 && peak < 100 << 10, "{figures}");
    Ok(figures)
}

//! Times kindtest beside its baselines, interleaved on one cluster. `scripts/bench [ROW…]` runs it.

mod bare_player;
mod baselines;
mod chart;
mod children;
mod floor;
mod operator;
mod rows;
mod samples;
mod simulated;

use std::time::{Duration, Instant};

use kindtest::Cluster;

type Row = (&'static str, fn(&Cluster));

const ROWS: &[Row] = &[
    ("pass", rows::pass),
    ("phases", rows::phases),
    ("fail", rows::fail),
    ("chart", chart::unpullable),
    ("each-values", chart::each_values),
    ("teardown", rows::teardown),
    ("warm", rows::warm),
    ("scale", rows::scale),
    ("quiet", rows::quiet),
    ("many", rows::many),
    ("cold", rows::cold),
    ("simulated-pass", simulated::pass),
    ("simulated-rollout", simulated::rollout),
    ("simulated-retries", simulated::retries),
    ("simulated-many", simulated::many),
    ("simulated-scale", simulated::scale),
    ("proxy", operator::proxy),
    ("crash-round", operator::crash_round),
    ("sweep", operator::sweep),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let Some(role) = arguments.first().and_then(|first| first.strip_prefix("--child=")) {
        return block_on(children::run(role)).unwrap();
    }
    let names = ROWS.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    assert!(arguments.iter().all(|row| names.contains(&row.as_str())), "the rows are {names:?}");
    let cluster = block_on(Cluster::shared()).unwrap();
    for (name, row) in
        ROWS.iter().filter(|(name, _)| arguments.is_empty() || arguments.iter().any(|it| it == name))
    {
        println!("\n{name}");
        baselines::await_quiet(&cluster);
        row(&cluster);
    }
}

/// The one that `#[tokio::test]` has.
fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn block_on<F: IntoFuture>(future: F) -> F::Output {
    runtime().block_on(async { future.await })
}

fn rounds(default: usize) -> usize {
    std::env::var("ROUNDS").map_or(default, |rounds| rounds.parse().expect("ROUNDS is a number"))
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// The kubelet ticks once a second, so each round starts anywhere within a tick.
fn random_offset() {
    std::thread::sleep(Duration::from_millis(fastrand::u64(..1000)));
}

//! Helm and other programs, run against the namespace.

use std::ffi::OsString;
use std::path::Path;

use super::test_namespace::TestNamespace;
use crate::wait::Test;
use crate::{Chart, Output, Program, Result, Wait, programs};

impl TestNamespace {
    /// A kubeconfig for its cluster alone, with this as the default namespace. It goes with the namespace, and so does
    /// what is created through it. What is changed through it is put back.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn kubeconfig(&self) -> Result<&Path> {
        let test = &self.test;
        if test.closed.is_cancelled() { Err(test.closed()) } else { self.operators.tests_kubeconfig() }
    }

    /// Runs a program with that kubeconfig, and with folders of its own for Helm and kubectl. What it prints
    /// goes into the report; over 64 MiB is an error, as is an exit code other than zero.
    ///
    /// When the wait ends early, the program gets SIGTERM, and SIGKILL three seconds later. No child outlives it.
    #[track_caller]
    pub fn run(&self, program: impl Into<Program>) -> Wait<Output> {
        let (operators, program) = (self.operators.clone(), program.into());
        Wait::new(&self.scope.defaults, async move |terms| {
            let program = program.by_default("KUBECONFIG", operators.tests_kubeconfig()?);
            programs::run(&operators.test, &terms.context, program).await
        })
    }

    /// A Helm chart to install here: a folder, an archive, a URL or a [reference](crate::LocalChart::of).
    /// Needs `helm` on `PATH`, 3.14 or later.
    pub fn helm(&self, chart: impl Into<OsString>) -> Chart {
        Chart::new(&self.test, chart.into())
    }

    /// As [`install`](Self::install), for a chart from [`helm`](Self::helm). Helm installs it into `default` with real pods, and
    /// upgrades it, with its `crds/`, when its files or values have changed. Returns once its workloads have reached their goals.
    #[track_caller]
    pub fn install_chart(&self, chart: Chart) -> Wait {
        chart.install_for_all_tests()
    }
}

//! Helm and other programs, run against the namespace.

use std::ffi::OsString;
use std::path::Path;

use super::test_namespace::TestNamespace;
use crate::wait::Test;
use crate::{Chart, Program, ProgramOutput, Result, Wait};

impl TestNamespace {
    /// A kubeconfig for its cluster alone, with this as the default namespace. It goes with the namespace.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn kubeconfig(&self) -> Result<&Path> {
        let test = &self.environment.test;
        if test.closed.is_cancelled() { Err(test.closed()) } else { self.environment.toolbox.kubeconfig() }
    }

    /// Runs a program with that kubeconfig, and with folders of its own for Helm and kubectl. What it prints
    /// goes into the report; over 64 MiB is an error, as is an exit code other than zero.
    ///
    /// When the wait ends early, the program gets SIGTERM, and SIGKILL three seconds later. No child outlives it.
    #[track_caller]
    pub fn run(&self, program: impl Into<Program>) -> Wait<ProgramOutput> {
        let (toolbox, program) = (self.environment.toolbox.clone(), program.into());
        Wait::new(&self.environment.scope.defaults, async move |terms| {
            toolbox.run(&terms.context, program).await
        })
    }

    /// A Helm chart to install here: a folder, an archive, a URL or a [reference](crate::LocalChart::of).
    /// Needs `helm` on `PATH`, 3.14 or later.
    pub fn helm(&self, chart: impl Into<OsString>) -> Chart {
        Chart::new(self.environment.toolbox.clone(), chart.into())
    }
}

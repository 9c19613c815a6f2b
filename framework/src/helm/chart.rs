use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::operation::Helm;
use super::release::Release;
use super::values::{Options, value_methods};
use crate::Wait;
use crate::base::names;
use crate::state::TestState;

/// A Helm chart that is about to be installed. From [`TestNamespace::helm`](crate::TestNamespace::helm).
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(ns: TestNamespace) -> kindtest::Result {
/// let shop = ns.helm("charts/shop").values("ci.yaml").set("replicaCount", 2).install().await?;
/// shop.test().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Chart {
    helm: Helm,
    options: Options,
}

impl Chart {
    pub(crate) fn new(test: &Arc<TestState>, chart: OsString) -> Self {
        Self { helm: Helm::new(test, release_name(Path::new(&chart))), options: Options::new(chart) }
    }

    /// Names the release. The default is the name of the chart's folder or file, without a version.
    pub fn name(mut self, release: &str) -> Self {
        self.helm = Helm::new(&self.helm.test, release.to_owned());
        self
    }

    value_methods!();

    /// Runs `helm install`, and returns once every workload of the release has reached its goal.
    ///
    /// A hook or workload that fails or is stuck ends the call, with its logs. Whatever else Helm refuses is an
    /// [`ErrorKind::Manifest`](crate::ErrorKind::Manifest).
    #[track_caller]
    pub fn install(&self) -> Wait<Release> {
        let chart = self.clone();
        Wait::new(&self.helm.scope.defaults, async move |terms| {
            Box::pin(chart.helm.deploy(&terms, "install", &chart.options)).await.map(|()| chart.release())
        })
    }

    #[track_caller]
    pub(crate) fn install_for_all_tests(self) -> Wait {
        Wait::new(&self.helm.scope.defaults.clone(), async move |terms| {
            Box::pin(self.helm.install_for_all_tests(&terms, &self.options)).await
        })
    }

    /// The release that this makes, for a test that upgrades or uninstalls one whose install has failed.
    #[must_use]
    pub fn release(&self) -> Release {
        Release::new(self.helm.clone(), &self.options)
    }
}

pub(crate) fn release_name(chart: &Path) -> String {
    let path =
        chart.canonicalize().ok().filter(|_| chart.file_name().is_none()).unwrap_or_else(|| chart.to_owned());
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let is_version = |(at, _): &(usize, &str)| {
        file[at + 1..].trim_start_matches('v').split('.').next().is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let version =
        file.match_indices('-').find(is_version).filter(|_| path.extension().is_some_and(|it| it == "tgz"));
    let name = file[..version.map_or(file.len(), |(at, _)| at)].split([':', '@']).next().unwrap_or_default();
    Some(names::slug(name, 53)).filter(|name| !name.is_empty()).unwrap_or_else(|| "release".to_owned())
}

impl fmt::Debug for Chart {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Chart({})", self.options.chart.display())
    }
}

#[cfg(test)]
mod tests {
    #[rstest::rstest]
    #[case("charts/My Shop/", "my-shop")]
    #[case("shop-2", "shop-2")]
    #[case("dist/my-shop-1.2.3-rc.1.tgz", "my-shop")]
    #[case("oci://example.com/charts/redis:7.0.1", "redis")]
    #[case("日本", "release")]
    fn a_release_is_named_after_its_chart(#[case] chart: &str, #[case] name: &str) {
        assert_eq!(super::release_name(chart.as_ref()), name);
    }
}

//! Installs and upgrades.

use futures::{StreamExt, TryStreamExt, stream};

use super::operation::{Change, Helm};
use super::preview::Preview;
use super::rendering::{self, PostRenderer};
use super::sources::LocalChart;
use super::values::Options;
use super::{Hook, changes};
use crate::api::AT_ONCE;
use crate::isolation::Write;
use crate::manifest::Document;
use crate::timeline::Object;
use crate::wait::Terms;
use crate::writing::Mode;
use crate::{Error, ErrorKind, Result, kinds, writing};

impl Helm {
    /// `verb` is `install` or `upgrade`.
    pub async fn deploy(&self, terms: &Terms, verb: &str, options: &Options) -> Result {
        let local = options.local_chart(&terms.context).await?;
        let options = &Options {
            chart: local.as_ref().map_or(options.chart.as_ref(), LocalChart::path).into(),
            ..options.clone()
        };
        let may_ask = options.may_mention(&["APIVersions", "lookup"]);
        let has_own_connection = ["--kubeconfig", "--kube-context", "--kube-token", "--kube-apiserver"]
            .iter()
            .any(|flag| options.has(flag));
        // A chart for all tests may have been installed by a test that named other installs.
        let finds_installs = self.is_for_all_tests();
        let helm =
            if may_ask && !has_own_connection { self.through_proxy(finds_installs)? } else { self.clone() };
        Box::pin(helm.deploy_local(terms, verb, options)).await
    }

    async fn deploy_local(&self, terms: &Terms, verb: &str, options: &Options) -> Result {
        let (scope, context) = (&self.scope, &terms.context);
        let mut preview = self.preview(context, verb, options).await?;
        let before = if verb == "upgrade" { self.latest(context).await.ok() } else { None };
        let before = before.as_ref().map(|revision| &revision.manifest);
        if let Some((simulation, before)) = scope.simulation().zip(before) {
            let [before, after] =
                [before, &preview.objects].map(|all| all.iter().map(|it| &it.body).collect::<Vec<_>>());
            simulation.begin_upgrade(&before, &after);
        }
        let mut renderer = Box::pin(self.prepare(terms, options, &mut preview)).await?;
        let has_defined = !preview.definitions.is_empty();
        self.define(terms, std::mem::take(&mut preview.definitions)).await?;
        if let Some(objects) =
            self.second_preview(context, verb, options, has_defined, &preview.objects).await?
        {
            preview.objects = objects;
            renderer = Box::pin(self.prepare(terms, options, &mut preview)).await?;
        }
        let objects = preview.objects;

        let mut flags = [options.for_helm(), vec!["--skip-crds".into()]].concat();
        flags.extend(renderer.iter().flat_map(|it| it.flags.clone()));
        let change = Change {
            flags,
            last: Some(options.chart.clone()),
            waits: options.waits,
            refusal: ErrorKind::Manifest,
            verb,
            objects: &objects,
            before: before.map_or(&[], |before| before),
        };
        let hooks = self.rendering(context, renderer.as_ref(), Box::pin(self.watched(terms, change))).await;
        if let Some(before) = before {
            let stored = if hooks.is_ok() { self.latest(context).await.ok() } else { None };
            changes::add_to_report(scope, before, stored.as_ref().map_or(&objects, |it| &it.manifest));
        }
        let hooks = hooks?;
        let kinds: Vec<_> = objects.iter().map(Document::kind).collect();
        Box::pin(writing::await_policies(scope, &scope.api.under(context), &kinds)).await?;
        self.await_workloads(terms, hooks).await?;
        match before {
            Some(before) => Box::pin(self.require_what_pods_need(terms, before)).await,
            None => Ok(()),
        }
    }

    /// Takes the turns that the release needs, and returns a post-renderer if it needs one.
    async fn prepare(
        &self,
        terms: &Terms,
        options: &Options,
        preview: &mut Preview,
    ) -> Result<Option<PostRenderer>> {
        let (scope, Preview { definitions, objects }) = (&self.scope, preview);
        let api = &scope.api.under(&terms.context);
        let writes: Vec<_> =
            definitions.iter_mut().map(|it| writing::place(scope, it, &self.mode_of_definitions())).collect();
        for object in objects.iter_mut().filter(|it| self.is_for_all_tests() && it.namespace().is_none()) {
            object.body["metadata"]["namespace"] = scope.namespace.clone().into();
        }
        writing::prepare_simulation(
            scope,
            api,
            &definitions.iter().chain(&*objects).map(|it| &it.body).collect::<Vec<_>>(),
        )
        .await?;

        let to_adapt: Vec<_> =
            objects.iter().filter(|it| rendering::adapt(&self.session, &mut it.body.clone())).collect();
        let is_helm_3 = !to_adapt.is_empty() && self.is_helm_3(&terms.context).await?;
        // Helm 3 does not show its hooks to a post-renderer.
        let reaches_renderer = |it: &Document| !(is_helm_3 && Hook::of_document(it).is_some());
        let is_simulated = |it: &Document| {
            kinds::is_workload(&it.kind())
                && self.session.adaptation.get().is_some_and(|all| all.is_simulated(it.body.namespace()))
        };
        if let Some(real) = to_adapt.iter().find(|it| is_simulated(it) && !reaches_renderer(it)) {
            let error = Error::new(
                ErrorKind::Usage,
                format!("cannot simulate {}: Helm does not let kindtest change it", real.label()),
            );
            return Err(error.advise("use Helm 4, or test this with real pods"));
        }
        let write = |it: &Document| {
            let is_hook = Hook::of_document(it).is_some();
            Write::Helm {
                replaces: is_hook || options.has("--take-ownership"),
                // For its turns, a hook counts as unchanged under every version of Helm.
                is_adapted: !is_hook,
            }
        };
        let written =
            objects.iter().filter(|it| !(self.session.leaves_out(&it.body) && reaches_renderer(it)));
        let all = definitions.iter().zip(writes).chain(written.map(|it| (it, write(it))));
        Box::pin(writing::prepare(
            &self.session,
            api,
            &all.map(|(document, write)| (&document.body, write)).collect::<Vec<_>>(),
        ))
        .await?;
        self.post_renderer(&terms.context, options, !to_adapt.is_empty()).await
    }

    /// Applies what is in `crds/`. Helm never updates or removes that, so in a warm cluster a test would meet an earlier run's.
    async fn define(&self, terms: &Terms, definitions: Vec<Document>) -> Result {
        let (scope, mode) = (&self.scope, &self.mode_of_definitions());
        let are_independent = definitions.iter().all(|it| it.kind().name == "CustomResourceDefinition");
        let sends: Vec<_> =
            definitions.into_iter().map(|it| Box::pin(writing::send(scope, terms, vec![it], mode))).collect();
        stream::iter(sends)
            .buffered(if are_independent { AT_ONCE } else { 1 })
            .try_collect::<Vec<_>>()
            .await
            .map(drop)
    }

    fn mode_of_definitions(&self) -> Mode {
        if self.is_for_all_tests() { Mode::Apply } else { Mode::Definitions }
    }
}

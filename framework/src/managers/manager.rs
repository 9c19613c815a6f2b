use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use kube::api::DynamicObject;

use super::handle::Handle;
use super::selection::{Owner, Selection};
use crate::manifest::invalid;
use crate::state::Scope;
use crate::timeline::Kind;
use crate::wait::{Limit, Patience};
use crate::waiting::Subject;
use crate::waiting::subject::Target;
use crate::writing::Mode;
use crate::{Context, Manifest, Wait, writing};

/// Creates and finds objects of one kind in one namespace.
///
/// A test gets its managers from its [`TestNamespace`](crate::TestNamespace). One made from a bare
/// client works in any cluster or inside a pod: each of its handles records only its own object
/// and pods, from its first use on, and nothing is cleaned up unasked.
///
/// ```no_run
/// # use kindtest::prelude::*;
/// # async fn example(client: kindtest::kube::Client) -> kindtest::Result {
/// JobManager::new(client, "default").named("migrate").completed().await?;
/// # Ok(()) }
/// ```
pub struct Manager<K> {
    pub(super) scope: Scope,
    pub(super) kind: Kind,
    typed: PhantomData<fn() -> K>,
}

impl<K: kube::Resource<DynamicType = ()>> Manager<K> {
    /// A manager on a bare client. The namespace is ignored for cluster-scoped kinds.
    #[must_use]
    pub fn new(client: kube::Client, namespace: &str) -> Self {
        Self::typed(Scope::bare(client, namespace))
    }

    pub(crate) fn typed(scope: Scope) -> Self {
        Self::of(scope, Kind::of_type::<K>())
    }
}

impl Manager<DynamicObject> {
    /// A manager on a bare client, for a kind that has no Rust type.
    #[must_use]
    pub fn dynamic(client: kube::Client, namespace: &str, api_version: &str, kind: &str) -> Self {
        Self::of(Scope::bare(client, namespace), Kind::new(api_version, kind))
    }
}

impl<K> Manager<K> {
    pub(crate) fn of(scope: Scope, kind: Kind) -> Self {
        Self { scope, kind, typed: PhantomData }
    }

    /// Makes its waits run under `context` alone, without the default timeout.
    #[must_use]
    pub fn with_context(mut self, context: &Context) -> Self {
        (self.scope.defaults.context, self.scope.defaults.limit) = (context.clone(), Limit::ContextOnly);
        self
    }

    /// Sets the patience of its waits, as [`Wait::patience`] does; `None` is [`Wait::patient`].
    #[must_use]
    pub fn with_patience(mut self, patience: Option<Duration>) -> Self {
        self.scope.defaults.patience = patience.map_or(Patience::Endless, Patience::Of);
        self
    }

    /// The object of that name, which need not exist yet.
    #[must_use]
    pub fn named(&self, name: &str) -> Handle<K> {
        Handle::new(Subject::named(self.scope.clone(), self.kind.clone(), name))
    }
}

impl<K: 'static> Manager<K> {
    /// All of its objects.
    pub fn all(&self) -> Selection<K> {
        Selection::of(Subject::new(self.scope.clone(), self.kind.clone(), Target::All))
    }

    /// Those that have all of these labels.
    pub fn labelled<'a>(&self, labels: impl IntoIterator<Item = (&'a str, &'a str)>) -> Selection<K> {
        self.all().labelled(labels)
    }

    /// Those that an object owns directly. It takes a handle, or the object as the server has returned it.
    pub fn owned_by(&self, owner: impl Into<Owner>) -> Selection<K> {
        self.all().owned_by(owner)
    }

    /// Creates the one object of this kind in the manifest, and in order any others beside it.
    /// Fails if it exists.
    #[track_caller]
    pub fn create(&self, manifest: impl Into<Manifest>) -> Wait<Handle<K>> {
        self.send(manifest.into(), Mode::Create(self.kind.clone()))
    }

    /// As [`create`](Self::create), but updates the object if it exists.
    #[track_caller]
    pub fn apply(&self, manifest: impl Into<Manifest>) -> Wait<Handle<K>> {
        self.send(manifest.into(), Mode::Apply)
    }

    #[track_caller]
    fn send(&self, manifest: Manifest, mode: Mode) -> Wait<Handle<K>> {
        let (scope, kind) = (self.scope.clone(), self.kind.clone());
        Wait::new(&self.scope.defaults, async move |terms| {
            let documents = manifest.documents()?;
            let position = only(&manifest, &documents, &kind)?;
            Ok(Handle::new(writing::send(&scope, &terms, documents, &mode).await?.swap_remove(position)))
        })
    }
}

/// Where the one object of that kind is.
pub(crate) fn only(
    manifest: &Manifest,
    documents: &[crate::manifest::Document],
    kind: &Kind,
) -> crate::Result<usize> {
    let positions: Vec<_> = (0..documents.len()).filter(|it| documents[*it].kind() == *kind).collect();
    if let [position] = positions[..] {
        return Ok(position);
    }
    let (name, count) = (manifest.name(), positions.len());
    let found: Vec<_> =
        documents.iter().take(10).map(|it| format!("{} ({})", it.label(), it.kind().api_version)).collect();
    Err(invalid(format!("{name}: expected one {} ({}), found {count}", kind.name, kind.api_version))
        .detail(format!("it holds: {}", found.join(", "))))
}

impl<K> Clone for Manager<K> {
    fn clone(&self) -> Self {
        Self::of(self.scope.clone(), self.kind.clone())
    }
}

impl<K> fmt::Debug for Manager<K> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Manager({} in {})", self.kind.name, self.scope.namespace)
    }
}

//! What the shipped workload would give the operator.

mod folders;
mod variables;

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{Api, Collection};
use crate::base::sync::locked;
use crate::base::text::{self, secrets};
use crate::host::own_root;
use crate::isolation::StandIn;
use crate::proxy::{Door, Proxy};
use crate::state::TestState;
use crate::timeline::{Fields, Kind, Object};
use crate::{Context, Error, ErrorKind, Program, Result, kinds};

/// One of the pods that the workload would have had.
pub(super) struct Pod {
    stand_in: Arc<StandIn>,
    /// With its name, its namespace, and what else the downward API may ask for.
    object: Value,
    /// The one whose place the operator takes.
    container: Value,
    /// It is private, and goes with the test.
    folder: PathBuf,
}

impl Pod {
    /// Fails if the workload has not been left out, or the API server would refuse it.
    pub async fn of(test: &TestState, context: &Context, stand_in: &Arc<StandIn>) -> Result<Self> {
        let label = text::name(&stand_in.kind, &stand_in.name);
        let Some(workload) = stand_in.workload.get() else {
            let headline = format!("the operator is to stand in for {label}, but none has been applied");
            return Err(Error::new(ErrorKind::Usage, headline).details(locked(&stand_in.others).iter().map(|other| format!("there is {other}"))).advise(
                "check its name; it must be applied or installed after it is named, and before the operator starts",
            ));
        };
        validate(&test.api.under(context), workload, &label).await?;

        let mut object = kinds::pod_template(workload).clone();
        let spec = &object["spec"];
        let mut accounts =
            ["serviceAccountName", "serviceAccount"].into_iter().map(|field| spec[field].text());
        let account = accounts.find(|name| !name.is_empty()).unwrap_or("default");
        let node = test.simulation.iter().flat_map(|simulation| simulation.node_names()).next();
        let known = json!({
            "metadata": {"name": format!("{}-0", stand_in.name), "namespace": workload.namespace(), "uid": test.namespace_uid},
            "spec": {"serviceAccountName": account, "nodeName": node.unwrap_or(format!("{}-control-plane", test.cluster().name()))},
            "status": {"podIP": "127.0.0.1", "podIPs": "127.0.0.1", "hostIP": "127.0.0.1", "hostIPs": "127.0.0.1"},
        });
        json_patch::merge(&mut object, &known);
        let folder = test.folder()?.join(format!("{}-{}", stand_in.kind, stand_in.name));
        Ok(Self { stand_in: stand_in.clone(), container: main_container(&object).clone(), object, folder })
    }

    pub fn namespace(&self) -> &str {
        self.object.namespace()
    }

    pub fn account(&self) -> &str {
        self.object["spec"]["serviceAccountName"].text()
    }

    /// `None` if that is left to the ServiceAccount.
    pub fn has_token(&self) -> Option<bool> {
        let spec = &self.object["spec"];
        let mut sources =
            spec["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items());
        let projects_token = sources.any(|source| source["serviceAccountToken"].is_object());
        projects_token.then_some(true).or(spec["automountServiceAccountToken"].as_bool())
    }

    /// Gives a program the variables and the folders, as they are now.
    pub async fn surround(
        &self,
        proxy: &Proxy,
        api: &Api,
        door: &Door,
        mut program: Program,
        takes_args: bool,
    ) -> Result<Program> {
        let variables = variables::of(self, api).await?;
        let root = self.folder.join("root");
        let mounts = folders::write(self, api, door, &root).await?;
        let wrapper = own_root::enter(&api.context, &root, &program.working_folder()?).await?;
        let relocated = |word: &str| {
            if wrapper.is_some() { word.to_owned() } else { folders::relocated(word, &mounts, &root) }
        };

        let args = variables::args(&self.container, &variables);
        for word in args.iter().filter(|_| takes_args) {
            program = program.arg(relocated(word));
        }
        // These two are about the image, and the command is one of this machine's.
        for (name, value) in variables.iter().filter(|(name, _)| !matches!(name.as_str(), "PATH" | "HOME")) {
            program = program.by_default(name, relocated(value));
        }
        let Some(wrapper) = wrapper else {
            if !mounts.is_empty() || args.iter().any(|word| word.contains("leader")) {
                proxy.warn(WITHOUT_MOUNTS.to_owned());
            }
            return Ok(program.by_default("POD_ROOT", &root).by_default("TMPDIR", root.join("tmp")));
        };
        let program = program
            .by_default("KUBERNETES_SERVICE_HOST", door.address.ip().to_string())
            .by_default("KUBERNETES_SERVICE_PORT", door.address.port().to_string());
        Ok(program.by_default("POD_ROOT", "/").by_default("TMPDIR", "/tmp").behind(wrapper))
    }

    /// The Secret or ConfigMap that a variable or a volume names. `None` if there is none.
    async fn read(&self, api: &Api, kind: &str, source: &Value) -> Result<Option<Value>> {
        let object = api.get(&Collection::of(kind, self.namespace()), name_in(source)).await?;
        object.iter().filter(|_| kind == "Secret").for_each(secrets::learn);
        Ok(object)
    }

    fn lacks(&self, what: &str) -> Error {
        let workload = text::name(&self.stand_in.kind, &self.stand_in.name);
        Error::new(ErrorKind::Stuck, format!("the pods of {workload} could not start: there is no {what}"))
            .advise("add it to the manifests, or mend its name")
    }
}

const WITHOUT_MOUNTS: &str = "this system lets no process have its own mounts, so the operator's folders and its \
    ServiceAccount's are under $POD_ROOT; pass it those paths, and --leader-elect=false or the namespace in $POD_NAMESPACE";

fn name_in(source: &Value) -> &str {
    source["name"].as_str().unwrap_or(source["secretName"].text())
}

/// The files of a Secret or a ConfigMap.
fn contents(object: &Value) -> Vec<(String, Vec<u8>)> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let (plain, encoded) = if object["kind"] == "Secret" { ("", "data") } else { ("data", "binaryData") };
    let decoded = |(key, text): (String, String)| (key, BASE64_STANDARD.decode(text).unwrap_or_default());
    let plain = object[plain].pairs().into_iter().map(|(key, text)| (key, text.into_bytes()));
    plain.chain(object[encoded].pairs().into_iter().map(decoded)).collect()
}

async fn validate(api: &Api, workload: &Value, label: &str) -> Result {
    let collection = api.locate(&Kind::of(workload), workload.namespace()).await?;
    let mut body = workload.clone();
    body["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
    match api.json::<Value>(&collection.strict_dry_run(&body)).await {
        Err(error) if error.already_exists() => Ok(()),
        Err(error) if error.kind() == ErrorKind::Api => {
            Err(error.because(ErrorKind::Manifest, format!("the server rejected {label}")))
        }
        outcome => outcome.map(drop),
    }
}

/// The one that kubectl would choose, unless that is only kubebuilder's guard for the metrics.
fn main_container(pod: &Value) -> &Value {
    let containers = pod["spec"]["containers"].items();
    let named = pod.annotation("kubectl.kubernetes.io/default-container");
    let chosen = containers.iter().find(|container| container["name"].as_str() == named);
    let first = || containers.iter().find(|container| container["name"] != "kube-rbac-proxy");
    chosen.or_else(first).unwrap_or(&pod["spec"]["containers"][0])
}

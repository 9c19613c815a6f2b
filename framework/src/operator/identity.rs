//! Acting as a ServiceAccount.

use std::io::Write;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::host::Host;
use crate::api::{Collection, found};
use crate::text::secrets;
use crate::timeline::Fields;
use crate::{Context, Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) struct Account {
    pub namespace: String,
    pub name: String,
}

impl Account {
    /// The `user` of a kubeconfig, with a token that lasts a day.
    async fn user(&self, host: &Host, context: &Context) -> Result<Value> {
        let (accounts, api) =
            (Collection::of("ServiceAccount", &self.namespace), host.scope.api.under(context));
        let request = accounts.create_subresource(
            &self.name,
            "token",
            &json!({"spec": {"expirationSeconds": 24 * 3600}}),
        );
        let Some(reply) = found(api.json::<Value>(&request).await)? else {
            let error = Error::new(
                ErrorKind::Usage,
                format!("namespace {} has no ServiceAccount {}", self.namespace, self.name),
            );
            return Err(error.advise("apply the operator's RBAC manifest first"));
        };
        let token = reply["status"]["token"].text();
        secrets::learn(&json!({"stringData": {"token": token}}));
        Ok(json!({"token": token}))
    }

    pub async fn config(&self, host: &Host, context: &Context) -> Result<kube::Config> {
        let mut config = host.config();
        config.auth_info = serde_json::from_value(self.user(host, context).await?)?;
        Ok(config)
    }

    /// The file goes with the test's own kubeconfig.
    pub async fn kubeconfig(&self, host: &Host, context: &Context) -> Result<PathBuf> {
        let own = host.toolbox.kubeconfig()?;
        let mut config: Value = serde_json::from_slice(&std::fs::read(own)?)?;
        config["users"] = json!([{"name": self.name, "user": self.user(host, context).await?}]);
        config["contexts"][0]["context"]["user"] = self.name.as_str().into();
        let mut file = tempfile::NamedTempFile::new_in(own.parent().unwrap_or(own))?;
        file.write_all(config.to_string().as_bytes())?;
        Ok(file.keep().map_err(std::io::Error::from)?.1)
    }
}

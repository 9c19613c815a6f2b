//! Acting as a ServiceAccount.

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
}

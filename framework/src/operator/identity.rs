//! Acting as a ServiceAccount.

use serde_json::{Value, json};

use crate::api::{Collection, found, if_allowed};
use crate::base::text::secrets;
use crate::state::TestState;
use crate::timeline::Fields;
use crate::{Context, Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) struct Account {
    pub namespace: String,
    pub name: String,
}

impl Account {
    /// The `user` of a kubeconfig, with a token that lasts a day.
    async fn user(&self, test: &TestState, context: &Context) -> Result<Value> {
        let (accounts, api) = (Collection::of("ServiceAccount", &self.namespace), test.api.under(context));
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

    /// For an operator that stands in for a workload, and must not have credentials which its pods would lack.
    pub async fn require_token(
        &self,
        test: &TestState,
        context: &Context,
        pods_choice: Option<bool>,
    ) -> Result {
        let (accounts, api) = (Collection::of("ServiceAccount", &self.namespace), test.api.under(context));
        let account = if_allowed(api.get(&accounts, &self.name).await)?.unwrap_or_default();
        if pods_choice.or(account["automountServiceAccountToken"].as_bool()) == Some(false) {
            let error = Error::new(
                ErrorKind::Failed,
                "the shipped operator would have no token, since automountServiceAccountToken is false",
            );
            return Err(error.advise("set it to true in the pods' template"));
        }
        Ok(())
    }

    pub async fn config(&self, test: &TestState, context: &Context) -> Result<kube::Config> {
        let mut config = test.config();
        config.auth_info = serde_json::from_value(self.user(test, context).await?)?;
        Ok(config)
    }
}

//! Controllers that have the test's own rights, see the whole cluster, and may return.

use std::sync::Arc;

use super::operators::Operators;
use crate::Task;
use crate::host::announce;
use crate::proxy::Rivals;
use crate::proxy::request::Request;

pub(crate) fn spawn<F>(
    operators: &Arc<Operators>,
    controller: impl FnOnce(kube::Client) -> F + Send + 'static,
) -> Task
where
    F: Future<Output = ()> + Send + 'static,
{
    let own = operators.clone();
    operators.test.spawn(async move { controller(client_that_warns_of_rivals(&own)).await })
}

fn client_that_warns_of_rivals(operators: &Operators) -> kube::Client {
    let test = operators.test.clone();
    let (client, rivals) = (operators.tests_proxy.tests_client(), Arc::<Rivals>::default());
    let namespace = test.namespace().to_owned();
    let send = move |http: http::Request<kube::client::Body>| {
        let (client, test, rivals) = (client.clone(), test.clone(), rivals.clone());
        async move {
            if let Some(request) = Request::of(http.method(), http.uri()) {
                for warning in rivals.warnings(&test, &request).await {
                    announce(&format!("warning: {warning}"));
                }
            }
            client.send(http).await
        }
    };
    kube::Client::new(tower::service_fn(send), namespace)
}

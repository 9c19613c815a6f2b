//! A proxy in front of the real API server, for faults that the server cannot produce on demand.

use std::convert::Infallible;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Bytes, Incoming};
use kindtest::{Cluster, Context, TestNamespace};
use serde_json::json;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Reply = Response<UnsyncBoxBody<Bytes, Failure>>;
type Rule = Box<dyn FnMut(&str) -> Option<Fault> + Send>;

/// What to do to a request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answer with this status, without asking the server.
    Status(u16),
    /// Pass it on after this long.
    Delay(std::time::Duration),
    /// Never answer.
    Hang,
    /// Let the server act on it, then close the connection.
    LoseReply,
    /// Answer a watch as one whose version is too old.
    Expire,
    /// Answer for a followed log as a kubelet does that has run out of inotify instances.
    NoInotify,
}

/// Serves plain HTTP on loopback until dropped.
pub struct Proxy {
    address: SocketAddr,
    kubeconfig: tempfile::NamedTempFile,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    rule: Mutex<Option<Rule>>,
    requests: Mutex<Vec<String>>,
    /// Cancelled to cut, or to silence, the responses that are under way.
    cut: Mutex<Context>,
    stall: Mutex<Context>,
    stop: Context,
}

impl Proxy {
    /// Starts it on a thread of its own.
    pub fn to(cluster: &Cluster) -> Self {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<Shared>::default());
        let (cluster, theirs) = (cluster.clone(), shared.clone());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                drop(theirs.stop.run("the proxy", serve(listener, &cluster, &theirs)).await);
            });
        });
        let config = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "nobody"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "nobody", "user": {}}],
        });
        let mut kubeconfig = tempfile::NamedTempFile::new().unwrap();
        write!(kubeconfig, "{config}").unwrap();
        Self { address, kubeconfig, shared }
    }

    /// A kubeconfig that leads through it.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// A client that goes through it.
    pub fn client(&self) -> kube::Client {
        kube::Client::try_from(kube::Config::new(format!("http://{}", self.address).parse().unwrap()))
            .unwrap()
    }

    /// A test namespace whose every request goes through it.
    pub async fn namespace(&self) -> TestNamespace {
        TestNamespace::builder()
            .cluster(Cluster::builder().kubeconfig(self.kubeconfig()))
            .create()
            .await
            .unwrap()
    }

    /// From now on, asks `rule` about each request, given as `METHOD /path?query`.
    pub fn inject(&self, rule: impl FnMut(&str) -> Option<Fault> + Send + 'static) {
        *self.shared.rule.lock().unwrap() = Some(Box::new(rule));
    }

    /// Harms the next `times` requests that contain all of `parts`.
    pub fn harm(&self, parts: &'static [&'static str], mut times: usize, fault: Fault) {
        self.inject(move |request| {
            let is_due = times > 0 && parts.iter().all(|part| request.contains(part));
            times -= usize::from(is_due);
            is_due.then_some(fault)
        });
    }

    /// Lets every request through again.
    pub fn heal(&self) {
        self.inject(|_| None);
    }

    /// Breaks the connections of the watches and logs that are open.
    pub fn cut_streams(&self) {
        std::mem::take(&mut *self.shared.cut.lock().unwrap()).cancel();
    }

    /// Makes the watches and logs that are open go silent for good.
    pub fn stall_streams(&self) {
        std::mem::take(&mut *self.shared.stall.lock().unwrap()).cancel();
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<String> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// Waits until `count` requests have contained all of `parts`.
    pub async fn sees(&self, parts: &[&str], count: usize) {
        let seen = || {
            self.requests().iter().filter(|request| parts.iter().all(|part| request.contains(part))).count()
        };
        let check = || std::future::ready(Ok((seen() >= count).then_some(())));
        let context = Context::new().with_timeout(std::time::Duration::from_mins(1));
        context.poll_until(&format!("{parts:?}"), std::time::Duration::from_millis(5), check).await.unwrap();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.stop.cancel();
    }
}

async fn serve(listener: std::net::TcpListener, cluster: &Cluster, shared: &Arc<Shared>) {
    let (listener, client) =
        (tokio::net::TcpListener::from_std(listener).unwrap(), cluster.client().unwrap());
    while let Ok((socket, _)) = listener.accept().await {
        let _ = socket.set_nodelay(true);
        let (client, shared) = (client.clone(), shared.clone());
        let service =
            hyper::service::service_fn(move |request| answer(request, client.clone(), shared.clone()));
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(hyper_util::rt::TokioIo::new(socket), service),
        );
    }
}

fn canned(code: u16, body: &serde_json::Value) -> Reply {
    let body = Full::from(format!("{body}\n")).map_err(|never: Infallible| match never {});
    Response::builder().status(code).body(body.boxed_unsync()).unwrap()
}

async fn answer(
    request: Request<Incoming>,
    client: kube::Client,
    shared: Arc<Shared>,
) -> Result<Reply, Failure> {
    let line = format!("{} {}", request.method(), request.uri());
    let (cut, stall) = (shared.cut.lock().unwrap().clone(), shared.stall.lock().unwrap().clone());
    let fault = shared.rule.lock().unwrap().as_mut().and_then(|rule| rule(&line));
    let is_stream = line.contains("watch=") || line.contains("follow=");
    shared.requests.lock().unwrap().push(line);
    let status =
        |code: u16| json!({"kind": "Status", "status": "Failure", "code": code, "message": "injected"});
    match fault {
        Some(Fault::Status(code)) => return Ok(canned(code, &status(code))),
        Some(Fault::Expire) => return Ok(canned(200, &json!({"type": "ERROR", "object": status(410)}))),
        Some(Fault::Hang) => return std::future::pending().await,
        Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
        Some(Fault::LoseReply | Fault::NoInotify) | None => {}
    }
    let (mut head, body) = request.into_parts();
    head.headers.remove("host");
    if matches!(fault, Some(Fault::NoInotify)) {
        head.uri = head.uri.to_string().replace("follow=true", "follow=false").parse()?;
        let log = client.request_text(Request::from_parts(head, Vec::new())).await?;
        let body = Full::from(log + "failed to create fsnotify watcher: too many open files");
        return Ok(Response::new(body.map_err(|never: Infallible| match never {}).boxed_unsync()));
    }
    let response = client.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
    if matches!(fault, Some(Fault::LoseReply)) {
        return Err("reply lost".into());
    }
    let (cut, stall) = if is_stream { (cut, stall) } else { Default::default() };
    Ok(response.map(|body| {
        let frames =
            futures::stream::unfold((BodyStream::new(body), cut, stall), async |(mut body, cut, stall)| {
                let frame = tokio::select! {
                    biased;
                    () = cut.done() => Err("cut".into()),
                    () = stall.done() => std::future::pending().await,
                    frame = body.next() => frame?.map_err(Failure::from),
                };
                Some((frame, (body, cut, stall)))
            });
        BodyExt::boxed_unsync(StreamBody::new(frames))
    }))
}

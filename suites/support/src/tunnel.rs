//! An HTTP proxy that leads every `CONNECT` to one cluster, as a company's gateway would.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};

use kindtest::Cluster;

/// Starts it for the rest of the process. Returns its URL, and a kubeconfig that works only through it.
pub fn to(cluster: &Cluster) -> (String, tempfile::NamedTempFile) {
    let config = std::fs::read_to_string(cluster.kubeconfig().unwrap()).unwrap();
    let server = config.split_once("server: https://").unwrap().1.lines().next().unwrap().to_owned();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    // The server's certificate has this name, and nothing outside the cluster resolves it.
    std::fs::write(&kubeconfig, config.replace(&server, "kubernetes.default.svc")).unwrap();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server).unwrap();
            std::thread::spawn(move || relay(&client, &server));
        }
    });
    (url, kubeconfig)
}

fn relay(mut client: &TcpStream, mut server: &TcpStream) -> io::Result<()> {
    let mut request = BufReader::new(client);
    (&mut request).lines().find(|line| line.as_ref().map_or(true, String::is_empty));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    std::thread::scope(|scope| {
        scope.spawn(move || io::copy(&mut server, &mut client));
        io::copy(&mut request, &mut server).and(server.shutdown(Shutdown::Both))
    })
}

use std::net::SocketAddr;

use dqn_telemetry::{Monitor, set_ready};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

async fn get(address: SocketAddr, path: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

#[tokio::test]
async fn metrics_and_probes_are_served() {
    let monitor = Monitor::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = monitor.address();
    metrics::counter!("dqn_frames_total").increment(42);
    assert!(get(address, "/metrics").await.contains("\ndqn_frames_total 42\n"));
    assert!(get(address, "/live").await.starts_with("HTTP/1.0 200"));
    assert!(get(address, "/ready").await.starts_with("HTTP/1.0 503"));
    set_ready(true);
    assert!(get(address, "/ready").await.starts_with("HTTP/1.0 200"));
    assert!(get(address, "/other").await.starts_with("HTTP/1.0 404"));
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let error = format!("{:#}", Monitor::bind(address).unwrap_err());
    assert!(error.contains(&address.to_string()) && error.contains("in use"), "{error}");
}

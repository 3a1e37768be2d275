//! HAProxy.

use std::process::Command;

use super::node::Node;
use super::process::{Folder, Process, free_port};
use super::read;

pub struct Balancer {
    pub process: Process,
    pub port: u16,
}

impl Balancer {
    /// With the configuration that ships in `deploy/`.
    pub fn of_calls(nodes: &[Node; 3]) -> Self {
        let port = free_port();
        let mut config = read("deploy/haproxy.cfg")
            .replace("bind :50051", &format!("bind 127.0.0.1:{port}"))
            .replace("bind :8080", &format!("bind 127.0.0.1:{}", free_port()));
        for (number, node) in (1..).zip(nodes) {
            config = config
                .replace(&format!("weir-{number}:50051"), &node.address())
                .replace(&format!("weir-{number}:8080"), &format!("127.0.0.1:{}", node.http_port));
        }
        Self::start(&config, port)
    }

    /// Passes each connection, whole, to the next of `ports` that takes it.
    pub fn of_connections(ports: &[u16]) -> Self {
        let port = free_port();
        let servers: String =
            ports.iter().map(|port| format!("server s{port} 127.0.0.1:{port}\n")).collect();
        let config = format!(
            "global\nmaxconn 256\nlisten tcp\nbind 127.0.0.1:{port}\nbalance roundrobin\nretries 5\n\
             option redispatch 1\ntimeout connect 1s\ntimeout client 1m\ntimeout server 1m\n{servers}"
        );
        Self::start(&config, port)
    }

    fn start(config: &str, port: u16) -> Self {
        let folder = Folder::new();
        let mut command = Command::new("haproxy");
        command.args(["-db", "-f", &folder.write("haproxy.cfg", config)]);
        let mut process = Process::start(command, folder);
        process.wait_for_port(port);
        Self { process, port }
    }
}

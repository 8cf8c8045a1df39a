//! A real HDFS and a real S3 server on loopback, each with a client that is not clew's.
//! `tests/servers/install` fetches them.

use std::{fs, net::TcpStream, path::Path, process::Command};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::{Ran, Running, SERVERS, hadoop_java, loopback, signal, site_xml, wait_until};

pub struct Hdfs {
    /// As in `hdfs://HOST:PORT`.
    pub url: String,
    _servers: Vec<Running>,
    dir: TempDir,
}

/// It has one bucket, `bucket`.
pub struct S3 {
    endpoint: String,
    server: Running,
    _dir: TempDir,
}

impl Hdfs {
    /// With a DataNode of each of these host names, and one copy of each block.
    pub fn start(hosts: &[&str]) -> Self {
        let (dir, address) = (TempDir::new().unwrap(), format!("{}:8020", loopback()));
        let (url, home) = (format!("hdfs://{address}"), dir.path().display());
        let settings = [
            ("fs.defaultFS", &*url),
            ("hadoop.tmp.dir", &format!("{home}/${{host}}")),
            ("dfs.replication", "1"),
            ("dfs.heartbeat.interval", "1"),
            ("dfs.namenode.http-address", "127.0.0.1:0"),
            ("dfs.namenode.datanode.registration.ip-hostname-check", "false"),
            ("dfs.namenode.redundancy.considerLoad", "false"),
            ("dfs.datanode.hostname", "${host}"),
            ("dfs.datanode.address", "127.0.0.1:0"),
            ("dfs.datanode.ipc.address", "127.0.0.1:0"),
            ("dfs.datanode.http.address", "127.0.0.1:0"),
        ];
        let site = site_xml(settings);
        for file in ["core-site.xml", "hdfs-site.xml"] {
            fs::write(dir.path().join(file), &site).unwrap();
        }

        // The servers insist on their pages' folders, which Maven's jars lack.
        for pages in ["hdfs", "datanode", "static"] {
            fs::create_dir_all(dir.path().join("webapps").join(pages)).unwrap();
        }

        let namenode = |words| java(dir.path(), "head", "hdfs.server.namenode.NameNode", words);
        namenode("-format").wait().ok();
        let datanode = |host: &&str| java(dir.path(), host, "hdfs.server.datanode.DataNode", "");
        let mut servers = Vec::from_iter(hosts.iter().map(datanode).chain([namenode("")]));
        let ready = format!("Live datanodes ({})", hosts.len());
        wait_until("HDFS", || {
            servers.iter_mut().for_each(|it| assert!(!it.has_ended(), "{}", it.stderr()));
            let report = || java(dir.path(), "", "hdfs.tools.DFSAdmin", "-report -live").wait();
            TcpStream::connect(&address).is_ok() && report().stdout.contains(&ready)
        });
        Self { url, _servers: servers, dir }
    }

    /// For `HADOOP_CONF_DIR`.
    pub fn config_dir(&self) -> &Path {
        self.dir.path()
    }

    /// `hadoop fs`, with `words` split at spaces.
    pub fn shell(&self, words: &str) -> Ran {
        java(self.dir.path(), "", "fs.FsShell", words).wait()
    }
}

fn java(config: &Path, host: &str, class: &str, words: &str) -> Running {
    let mut java = hadoop_java(config, &format!("-Xmx256m -Dhost={host}"), class);
    Running::start(java.args(words.split_whitespace()))
}

impl S3 {
    const KEYS: [(&str, &str); 2] =
        [("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")];

    pub fn start() -> Self {
        let (dir, host) = (TempDir::new().unwrap(), loopback());
        let options = "-dir=. -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=40 \
            -volume.preStopSeconds=0 -s3 -s3.port.iceberg=0";
        let mut weed = Command::new(format!("{SERVERS}/seaweedfs/bin/weed"));
        weed.args(["server", &format!("-ip={host}")]).args(options.split_whitespace());
        let server = Running::start(weed.current_dir(&dir).envs(Self::KEYS));
        let s3 = Self { endpoint: format!("http://{host}:8333"), server, _dir: dir };
        wait_until("S3", || s3.curl("", "--request PUT").code == 0);
        // It makes buckets at once, but has no volume for objects until some 15 s later.
        let upload = format!("--request PUT --data {}", "x".repeat(4096));
        wait_until("a volume", || s3.curl("/probe", &upload).code == 0);
        s3.curl("/probe", "--request DELETE").ok();
        s3
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        Self::KEYS.into_iter().chain([("AWS_ENDPOINT_URL", &*self.endpoint)])
    }

    /// A signed request for `rest`, which follows the bucket's name. `words` are split at spaces.
    pub fn curl(&self, rest: &str, words: &str) -> Ran {
        let always = "--silent --fail-with-body --noproxy * --aws-sigv4 aws:amz:us-east-1:s3 \
            --user key:secret --header x-amz-content-sha256:UNSIGNED-PAYLOAD";
        let mut curl = Command::new("curl");
        curl.args(always.split_whitespace()).args(words.split_whitespace());
        Running::start(curl.arg(format!("{}/bucket{rest}", self.endpoint))).wait()
    }
}

impl Drop for S3 {
    /// It takes half a minute to stop by itself.
    fn drop(&mut self) {
        signal(self.server.pid(), Signal::SIGKILL);
    }
}

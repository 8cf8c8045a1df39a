//! `clew init` and `clew join`. Each is a list of steps, all of which are safe to repeat.

mod configs;
mod site;

use std::{
    io::{self, IsTerminal, Read},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clew_net::{Authority, Credentials, Dialer, JoinToken, Leader, PrivateKey, Role, sha256};
use clew_proto::{
    Now,
    limits::check_address,
    v1::{
        Enrolled, Enrolment, Founding, Member, TokenRequest, token_status::Kind,
        trust_client::TrustClient,
    },
};
use clew_rm::EtcdConfig;
use clew_storage::Url;
use prost::Message;
use tokio::{net::TcpStream, time::timeout};

use self::site::Site;
use crate::{Code, host::place, token, view};

const PATIENCE: Duration = Duration::from_secs(10);
const TOKEN_BYTES: u64 = 4096;

#[derive(clap::Args)]
pub struct InitArgs {
    /// Keep the store in this etcd, so that further ResourceManagers can join
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    etcd: Vec<String>,
    /// etcd's CA, for https
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_ca: Option<PathBuf>,
    /// The certificate to show etcd. Every ResourceManager's host needs these files
    #[arg(long, value_name = "FILE", requires = "etcd_ca", requires = "etcd_key")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// Where finished apps and their logs go: a folder, or an hdfs:// or s3:// URL. Every
    /// ResourceManager's unit needs a drop-in to reach it, which the manual's History page has
    /// [default: a local folder; with --etcd, nowhere]
    #[arg(long, value_name = "LOCATION")]
    history: Option<Url>,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// Any of the cluster's ResourceManagers
    #[arg(value_name = "HOST:PORT")]
    cluster: String,
    /// Run a ResourceManager here too. That needs a token made for it, and a cluster on etcd
    #[arg(long)]
    resourcemanager: bool,
    #[command(flatten)]
    host: HostArgs,
}

#[derive(clap::Args)]
struct HostArgs {
    /// The node's name [default: the host's]
    #[arg(long)]
    name: Option<String>,
    /// Where others reach this host [default: for init, its name; for join, the IP address from
    /// which it reaches the cluster]
    #[arg(long, value_name = "HOST")]
    address: Option<String>,
    /// Listen on this address alone
    #[arg(long, value_name = "IP")]
    listen: Option<IpAddr>,
    #[arg(long, value_name = "PORT", default_value_t = 7400, value_parser = clap::value_parser!(u16).range(1..))]
    resourcemanager_port: u16,
    #[arg(long, value_name = "PORT", default_value_t = 7401, value_parser = clap::value_parser!(u16).range(1..))]
    node_port: u16,
    /// Only write the files, and under this directory
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// This host, as the cluster is to know it.
struct Host {
    name: String,
    listen: IpAddr,
    /// The host:port of each daemon.
    resourcemanager: String,
    node: String,
    resourcemanager_port: u16,
    node_port: u16,
}

pub fn init(args: InitArgs) -> Result<Code> {
    let site = Site::new(args.host.root.as_deref())?;
    let host = args.host.describe(&host_name()?)?;

    let authority = site.draft_authority()?;
    let shared = args.shared_tables(&authority)?;
    authority.issue(Role::ResourceManager, &site.resourcemanager_credentials())?;
    authority.issue(Role::Node(&host.name), &site.node_credentials())?;
    let token = found(&site, &host, &authority)?;
    configs::write_resourcemanager(&site, &host, &shared)?;
    let managers = [host.resourcemanager.clone()];
    configs::write_node(&site, &host, &managers, &authority.certificate())?;
    site.finish()?;
    site.start(true).context(
        "the cluster is made, but does not serve yet; mend the cause, in /etc/clew if it is there, \
         and then `clew token issue --join node` prints the line for other hosts",
    )?;

    view::notice(&format!("made a cluster, with {} as its first node", host.name));
    token::show_join(&host.resourcemanager, Kind::Node, &token.to_string(), token::JOIN_LIFE)?;
    Ok(0)
}

pub async fn join(args: JoinArgs) -> Result<Code> {
    let site = Site::new(args.host.root.as_deref())?;
    check_address(&args.cluster)?;
    let token = read_token()?;
    site.refuse_other_cluster(|ca| token.pins(ca))?;
    let host = args.host.describe(&own_address(&args.cluster).await?.to_string())?;
    site.refuse_other_role(&host.name, args.resourcemanager)?;

    let (node_key, manager_key) = (site.draft_key("node")?, site.draft_key("resourcemanager")?);
    let manager = args.resourcemanager.then_some(&manager_key);
    let enrolled = enrol(&args.cluster, &token, &host, &node_key, manager).await;
    let enrolled = match enrolled {
        Err(clew_client::Error::Refused(taken))
            if taken.code() == tonic::Code::AlreadyExists && site.node_name().is_some() =>
        {
            bail!(
                "this host has joined already, as {0}; for a new key, first `clew node revoke {0}`",
                host.name
            )
        }
        enrolled => enrolled.with_context(|| format!("cannot join {}", args.cluster))?,
    };
    let files = enrolled.node.context("the ResourceManager sent no certificate")?;
    Credentials::install(&site.node_credentials(), &files, &node_key)?;
    if let Some(files) = &enrolled.resourcemanager {
        Credentials::install(&site.resourcemanager_credentials(), files, &manager_key)?;
        place(&site.resourcemanager_credentials().join(clew_rm::STORE_MARK_FILE), &[], 0o600)?;
        configs::write_resourcemanager(&site, &host, &enrolled.shared_config)?;
    }
    // This host may know the ResourceManager by another name than the cluster does.
    let mut managers = enrolled.resourcemanagers;
    if !managers.contains(&args.cluster) {
        managers.insert(0, args.cluster);
    }
    configs::write_node(&site, &host, &managers, &files.ca)?;
    site.finish()?;
    site.start(args.resourcemanager).context("this host is enrolled, but does not serve yet")?;

    view::notice(&format!("joined the cluster as {}", host.name));
    Ok(0)
}

impl InitArgs {
    fn shared_tables(&self, authority: &Authority) -> Result<String> {
        let absolute = |file: &Option<PathBuf>| file.as_ref().map(path::absolute).transpose();
        let etcd = EtcdConfig {
            // A prefix of its own keeps a new cluster off the records of any other.
            prefix: format!("/clew-{:.12}", sha256(authority.certificate().as_bytes())),
            ca: absolute(&self.etcd_ca)?,
            cert: absolute(&self.etcd_cert)?,
            key: absolute(&self.etcd_key)?,
            ..EtcdConfig::new(self.etcd.clone())
        };
        let mut config = clew_rm::Config::new("", "", (Ipv4Addr::UNSPECIFIED, 0).into());
        config.etcd = Some(etcd).filter(|_| !self.etcd.is_empty());
        config.history.location = self.history.as_ref().map(Url::to_string);
        config.check()?;
        config.etcd.iter().try_for_each(clew_rm::store::check_etcd)?;
        Ok(config.shared_tables())
    }
}

impl HostArgs {
    fn describe(&self, default_address: &str) -> Result<Host> {
        let name = self.name.clone().map_or_else(host_name, Ok)?.to_ascii_lowercase();
        clew_net::check_node_name(&name).context("choose another --name")?;
        let address = self.address.as_deref().unwrap_or(default_address);
        ensure!(
            !address.parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified()),
            "--address is where others reach this host, which {address} is not"
        );
        let (address, everywhere) = match address.parse::<Ipv6Addr>() {
            Ok(ip) => (format!("[{ip}]"), Ipv6Addr::UNSPECIFIED.into()),
            Err(_) => (address.to_owned(), Ipv4Addr::UNSPECIFIED.into()),
        };
        let Self { resourcemanager_port, node_port, .. } = *self;
        ensure!(resourcemanager_port != node_port, "the two daemons need different ports");
        let [resourcemanager, node] =
            [resourcemanager_port, node_port].map(|port| format!("{address}:{port}"));
        check_address(&node)
            .context("--address takes a host's name or IP address, with no port")?;
        let listen = self.listen.unwrap_or(everywhere);
        Ok(Host { name, listen, resourcemanager, node, resourcemanager_port, node_port })
    }
}

fn host_name() -> Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
}

/// Leaves the records of this host and of a first join token for the first leader to store.
fn found(site: &Site, host: &Host, authority: &Authority) -> Result<JoinToken> {
    let life_ms = token::JOIN_LIFE.as_millis() as u64;
    let request = TokenRequest { kind: Kind::Node.into(), life_ms, ..TokenRequest::default() };
    let token = clew_rm::new_token(request, "clew init", Now::real().unix_ms)?;
    let signed = clew_rm::sign_token(&token, &authority.token_signer());
    let host = Member {
        name: host.name.clone(),
        // That of no request, so none can be taken for a repeat.
        enrolment: sha256(&clew_net::random::<32>()),
        resourcemanager: host.resourcemanager.clone(),
        ..Member::default()
    };
    let founding = Founding { host: Some(host), token: Some(token) }.encode_to_vec();
    place(&site.resourcemanager_credentials().join(clew_rm::FOUNDING_FILE), &founding, 0o600)?;
    Ok(JoinToken::new(&authority.certificate(), signed)?)
}

/// From stdin, as anyone on the host can read a process's arguments.
fn read_token() -> Result<JoinToken> {
    let mut text = String::new();
    if io::stdin().is_terminal() {
        view::notice("paste the join token, which `clew token issue --join node` makes:");
        io::stdin().read_line(&mut text)?;
    } else {
        io::stdin().take(TOKEN_BYTES).read_to_string(&mut text)?;
    }
    text.parse().context(
        "cannot read the token from stdin; it is the part of the join line between the quotes",
    )
}

async fn own_address(cluster: &str) -> Result<IpAddr> {
    let connect = async { timeout(PATIENCE, TcpStream::connect(cluster)).await??.local_addr() };
    Ok(connect.await.with_context(|| format!("cannot connect to {cluster}"))?.ip())
}

async fn enrol(
    cluster: &str,
    token: &JoinToken,
    host: &Host,
    node_key: &PrivateKey,
    manager_key: Option<&PrivateKey>,
) -> Result<Enrolled, clew_client::Error> {
    let enrolment = Enrolment {
        name: host.name.clone(),
        public_key: node_key.public().0.into(),
        secret: sha256(node_key.pem().as_bytes()).into(),
        resourcemanager: manager_key.iter().map(|_| host.resourcemanager.as_str()).collect(),
        resourcemanager_key: manager_key.iter().flat_map(|key| key.public().0).collect(),
    };
    let leader = Leader::new(Dialer::with_join_token(token)?, vec![cluster.to_owned()]);
    let call = |link| async { TrustClient::new(link).enrol(enrolment.clone()).await };
    Ok(leader.call(PATIENCE, call).await?.into_inner())
}

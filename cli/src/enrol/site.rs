//! Where a host keeps its part of a cluster, and the drafts that let an enrolment be repeated.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clew_net::{Authority, CA_FILE, Credentials, PrivateKey, Role};

use crate::{
    host::{self, NODE_DIR, RESOURCEMANAGER_DIR, place},
    view,
};

const CONFIGS: &str = "/etc/clew";
pub const SOCKET: &str = "/run/clew/agent.sock";
const STATE: &str = "/var/lib/clew";
/// Exists from the first try at an enrolment until one succeeds.
const DRAFTS: &str = "/var/lib/clew/enrolling";

pub struct Site {
    root: Option<PathBuf>,
}

impl Site {
    pub fn new(root: Option<&Path>) -> Result<Self> {
        let root = root.map(path::absolute).transpose()?;
        ensure!(root.iter().all(|root| root.to_str().is_some()), "--root is not UTF-8");
        if root.is_none() {
            host::prepare()?;
        }
        Ok(Self { root })
    }

    /// Whether this is the machine itself, whose daemons systemd runs.
    fn is_host(&self) -> bool {
        self.root.is_none()
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.as_ref().map_or(absolute.into(), |root| root.join(&absolute[1..]))
    }

    pub fn resourcemanager_credentials(&self) -> PathBuf {
        self.path(RESOURCEMANAGER_DIR).join("credentials")
    }

    pub fn node_credentials(&self) -> PathBuf {
        self.path(NODE_DIR).join("credentials")
    }

    /// Fails if the host has credentials under a CA that is not `ours`.
    pub fn refuse_other_cluster(&self, ours: impl Fn(&str) -> bool) -> Result<()> {
        for dir in [self.resourcemanager_credentials(), self.node_credentials()] {
            let ca = read(&dir.join(CA_FILE))?;
            ensure!(
                ca.is_none_or(|ca| ours(&ca)),
                "this host already belongs to a cluster; to give that up for good, stop clew's \
                 services and remove {} and {}",
                self.path(STATE).display(),
                self.path(CONFIGS).display()
            );
        }
        Ok(())
    }

    /// Under which this host has enrolled.
    pub fn node_name(&self) -> Option<String> {
        Credentials::load(&self.node_credentials()).ok()?.node_name()
    }

    /// A host that joins again keeps its configs, so it must stay what it was.
    pub fn refuse_other_role(&self, name: &str, resourcemanager: bool) -> Result<()> {
        if let Some(old) = self.node_name() {
            ensure!(old == name, "this host is the node {old}; to join again, use --name {old}");
        }
        ensure!(
            resourcemanager || !self.resourcemanager_credentials().exists(),
            "this host has a ResourceManager; use a line from `clew token issue --join resourcemanager`"
        );
        Ok(())
    }

    /// That of an `init` that failed, or else a new one if the host has no cluster.
    pub fn draft_authority(&self) -> Result<Authority> {
        let draft = self.path(DRAFTS).join("authority");
        let authority = Authority::load(&draft).or_else(|_| Authority::generate())?;
        self.refuse_other_cluster(|ca| ca == authority.certificate())?;
        self.make_dirs()?;
        authority.issue(Role::ResourceManager, &draft)?;
        Ok(authority)
    }

    /// That of a `join` that failed, as the cluster may have enrolled it, or else a new one.
    pub fn draft_key(&self, name: &str) -> Result<PrivateKey> {
        self.make_dirs()?;
        let draft = self.path(DRAFTS).join(name).with_extension("key");
        let key =
            read(&draft)?.map_or_else(PrivateKey::generate, |pem| PrivateKey::from_pem(&pem))?;
        place(&draft, key.pem().as_bytes(), 0o600).map(|()| key)
    }

    /// Leaves alone a file that an admin wrote or changed, or that an earlier enrolment finished.
    pub fn write_config(&self, name: &str, text: &str) -> Result<()> {
        let (file, draft) = (self.path(CONFIGS).join(name), self.path(DRAFTS).join(name));
        let present = read(&file)?;
        if present.as_deref().is_some_and(|present| present != text) && present != read(&draft)? {
            view::notice(&format!("kept {} as it is", file.display()));
            return Ok(());
        }
        place(&file, text.as_bytes(), 0o644)?;
        place(&draft, text.as_bytes(), 0o600)
    }

    /// After this the enrolment is durable, and is not taken up again.
    pub fn finish(&self) -> Result<()> {
        for dir in [CONFIGS, STATE] {
            nix::unistd::syncfs(File::open(self.path(dir))?)?;
        }
        Ok(fs::remove_dir_all(self.path(DRAFTS))?)
    }

    /// Under `--root`, the daemons are the caller's to start.
    pub fn start(&self, resourcemanager: bool) -> Result<()> {
        if self.is_host() { host::start(resourcemanager) } else { Ok(()) }
    }

    /// With modes that do not depend on the umask: every user reads the configs, and every job's
    /// user passes through the node's directory.
    fn make_dirs(&self) -> Result<()> {
        let socket_dir = SOCKET.rsplit_once('/').map(|(dir, _)| dir).filter(|_| !self.is_host());
        let open = [CONFIGS, STATE, NODE_DIR].into_iter().chain(socket_dir).map(|dir| (dir, 0o755));
        open.chain([(DRAFTS, 0o700)]).try_for_each(|(dir, mode)| {
            let dir = self.path(dir);
            fs::create_dir_all(&dir)
                .and_then(|()| fs::set_permissions(&dir, Permissions::from_mode(mode)))
                .with_context(|| format!("cannot make {}", dir.display()))
        })
    }
}

fn read(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}

//! The first process of a Hadoop container. It does what YARN's NodeManager does before a launch,
//! but inside the container and as its user, so nothing is fetched or unpacked with other rights.

mod files;
mod logs;
mod script;

use std::{
    collections::BTreeMap,
    env,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use clew_launcher::layout;
use clew_proto::env as native;
use hadoop_native::security::user::{Credentials, SerializedFormat};
use prost::Message;
use signal_hook::consts::SIGTERM;

use self::{logs::Logs, script::Script};
use crate::{
    launch, node, site, tokens,
    wire::{ContainerId, Launch, NodeFacts},
};

/// The argument that makes the `clew` binary run this.
pub const SUBCOMMAND: &str = "hadoop-container";
const SCRIPT_FILE: &str = "launch_container.sh";
const CREDENTIALS_FILE: &str = "container_tokens";

/// Gives what the process should exit with.
pub fn run() -> Result<i32> {
    let mut launch = launch::from_env()?;
    let context = launch.context.take().context("a container must be started by clew")?;
    let (here, app_dir) = (env::current_dir()?, PathBuf::from(env::var(native::APP_DIR)?));
    let facts =
        node::facts_file(layout::node_of(&app_dir).context("the app's directory is misplaced")?);
    let mut facts =
        NodeFacts::decode(fs::read(facts).context("this node has no [hadoop]")?.as_slice())?;
    let master_token = env::var(native::TOKEN).ok();
    let id = identify(&launch, master_token.is_some())?;

    write_tokens(&context.tokens, id, master_token.as_deref())
        .context("cannot pass on the tokens")?;
    if let Some(token) = context.service_data.get(node::SHUFFLE) {
        leave_shuffle_key(token, &app_dir)
            .context("cannot read the job's token for the shuffle")?;
    }
    let conf = here.join("hadoop-conf");
    site::write(facts.env.get(site::CONF_DIR).map(Path::new), &conf, &launch.gateways)?;
    files::localize(&context.resources, &app_dir, &conf)?;
    fs::create_dir_all("tmp")?;
    let logs = Logs::new(here.join("container-logs"))?;

    facts.env.insert(site::CONF_DIR.into(), conf.display().to_string());
    let forced = forced(&launch, id, &facts, [&here, &app_dir, &logs.dir], master_token.is_some());
    let script = Script { log_dir: &logs.dir, defaults: &facts.env, forced: &forced };
    fs::write(SCRIPT_FILE, script.text(&context))?;

    let mut bash = Command::new("/bin/bash");
    for (name, _) in env::vars_os() {
        if name == native::TOKEN || name.as_encoded_bytes().starts_with(launch::VARIABLE.as_bytes())
        {
            bash.env_remove(name);
        }
    }
    // The whole container gets the signal. This process stays for what the others then log.
    signal_hook::flag::register(SIGTERM, Arc::default())?;
    let status = logs.relay(bash.arg(SCRIPT_FILE).spawn().context("cannot run /bin/bash")?)?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

/// The container's id. A master's launch was written before it had a container or an attempt.
fn identify(launch: &Launch, master: bool) -> Result<ContainerId> {
    let mut id = launch.container.unwrap_or_default();
    id.id = env::var(native::CONTAINER)?.parse::<clew_proto::ContainerId>()?.0 as i64;
    if master {
        id.attempt.get_or_insert_default().attempt = env::var(native::ATTEMPT)?.parse()?;
    }
    Ok(id)
}

fn write_tokens(submitted: &[u8], id: ContainerId, master_token: Option<&str>) -> Result<()> {
    let mut all =
        if submitted.is_empty() { Credentials::new() } else { Credentials::from_bytes(submitted)? };
    if let Some(native) = master_token {
        all.add_token("", tokens::for_master(id.attempt.unwrap_or_default(), native)?);
    }
    Ok(clew_net::write_private(
        &Path::new(".").join(CREDENTIALS_FILE),
        &all.to_bytes(SerializedFormat::Writable),
    )?)
}

/// The key is the password of one token, which reads as a token file once it is put in one.
fn leave_shuffle_key(token: &[u8], app_dir: &Path) -> Result<()> {
    // The magic, format 0, one token with an empty alias, and then no secrets.
    let file = Credentials::from_bytes(&[b"HDTS\0\x01\0", token, b"\0"].concat())?;
    let key = file.tokens().first().context("it is empty")?.password();
    let draft = tempfile::NamedTempFile::new_in(app_dir)?;
    fs::write(&draft, key)?;
    // The app's directory lets only the NodeManager's group in.
    fs::set_permissions(&draft, Permissions::from_mode(0o640))?;
    draft.persist(node::key_file(app_dir))?;
    Ok(())
}

/// The variables that an app cannot set.
fn forced(
    launch: &Launch,
    id: ContainerId,
    facts: &NodeFacts,
    [here, app_dir, log_dir]: [&Path; 3],
    master: bool,
) -> BTreeMap<String, String> {
    let (node, path) =
        (facts.node.clone().unwrap_or_default(), |path: &Path| path.display().to_string());
    let mut variables = vec![
        ("CONTAINER_ID", id.to_string()),
        (site::TOKEN_FILE, path(&here.join(CREDENTIALS_FILE))),
        ("LOCAL_DIRS", path(app_dir)),
        ("LOCAL_USER_DIRS", path(app_dir)),
        ("LOG_DIRS", path(log_dir)),
        ("NM_HOST", node.host),
        ("NM_PORT", node.port.to_string()),
        ("NM_HTTP_PORT", node.port.to_string()),
        ("PWD", path(here)),
        ("HOME", path(here)),
    ];
    variables.extend(["USER", "LOGNAME"].map(|name| (name, env::var(name).unwrap_or_default())));
    if master {
        let app = id.attempt.and_then(|attempt| attempt.app).unwrap_or_default();
        variables.push(("APP_SUBMIT_TIME_ENV", launch.submitted_ms.to_string()));
        variables.push(("MAX_APP_ATTEMPTS", launch.max_attempts.to_string()));
        variables.push(("APPLICATION_WEB_PROXY_BASE", app.proxy_path()));
    }
    let service = |(name, data)| (format!("NM_AUX_SERVICE_{name}"), BASE64_STANDARD.encode(data));
    let named = variables.into_iter().map(|(name, value)| (name.to_owned(), value));
    named.chain(facts.services.iter().map(service)).collect()
}

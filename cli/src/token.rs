//! `clew token`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand, ValueEnum};
use clew_client::ClientConfig;
use clew_proto::{
    Now, Span,
    v1::{Claims, TokenStatus, token_status::Kind},
};

use crate::{
    Code,
    view::{self, Format, Table},
};

pub const JOIN_LIFE: Duration = Duration::from_hours(24);
const USER_LIFE: Duration = Duration::from_hours(30 * 24);
const RESCUE_LIFE: Duration = Duration::from_hours(1);

#[derive(Subcommand)]
pub enum Command {
    /// Print a client.toml for a user off the cluster, or the line with which a host joins
    #[command(group = ArgGroup::new("for").required(true))]
    Issue {
        #[arg(long, value_name = "NAME", group = "for")]
        user: Option<String>,
        /// Let that user act as an admin
        #[arg(long, conflicts_with = "join")]
        admin: bool,
        /// For any number of nodes, or for one ResourceManager
        #[arg(long, value_name = "ROLE", group = "for")]
        join: Option<Joiner>,
        /// Only for the host of this name. One that [access] names needs such a token
        #[arg(long, conflicts_with = "user")]
        name: Option<String>,
        /// How long it lasts [default: 30d for a user, 24h to join]
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        expires: Option<Duration>,
    },
    /// List the tokens that have not expired
    List(Format),
    /// Void a token, at once and everywhere
    Revoke { id: String },
    /// Print a client.toml that is an admin's for an hour, made with a ResourceManager's own key.
    /// It is for when that host's NodeManager cannot vouch for you
    Rescue {
        #[arg(long, value_name = "FILE", default_value = "/etc/clew/resourcemanager.toml")]
        config: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Joiner {
    Node,
    Resourcemanager,
}

pub async fn main(command: Command) -> Result<Code> {
    match command {
        Command::Issue { user, admin, join, name, expires } => {
            let (kind, usual_life) = match join {
                Some(Joiner::Node) => (Kind::Node, JOIN_LIFE),
                Some(Joiner::Resourcemanager) => (Kind::Resourcemanager, JOIN_LIFE),
                None => (if admin { Kind::Admin } else { Kind::User }, USER_LIFE),
            };
            issue(kind, &user.or(name).unwrap_or_default(), expires.unwrap_or(usual_life)).await?;
        }
        Command::List(format) => format.list(&crate::connect()?.tokens().await?, list)?,
        Command::Revoke { id } => {
            crate::connect()?.revoke_token(&id).await.context("cannot revoke the token")?;
            view::notice(&format!("token {id} is revoked"));
        }
        Command::Rescue { config } => rescue(&crate::daemon::load_in_place(&config)?)?,
    }
    Ok(0)
}

async fn issue(kind: Kind, user: &str, life: Duration) -> Result<()> {
    let issued = crate::connect()?.issue_token(kind, user, life).await;
    let issued = issued.context("cannot issue a token")?;
    let id = issued.status.unwrap_or_default().id;
    if let Kind::Node | Kind::Resourcemanager = kind {
        view::notice(&format!("token {id}"));
        let leader =
            issued.resourcemanagers.first().context("the answer names no ResourceManager")?;
        return show_join(leader, kind, &issued.token, life);
    }
    view::notice(&format!(
        "token {id} lasts {}; {user} keeps this as ~/.config/clew/client.toml, with mode 600",
        Span(life)
    ));
    show_config(issued.resourcemanagers, issued.token, issued.ca)
}

pub fn show_join(address: &str, kind: Kind, token: &str, life: Duration) -> Result<()> {
    let (place, flag) = match kind {
        Kind::Resourcemanager => ("the host of the new ResourceManager", " --resourcemanager"),
        _ => ("each host that is to be a node", ""),
    };
    view::notice(&format!("within {}, run this on {place}:", Span(life)));
    // A shell would take the brackets of an IPv6 address for a pattern.
    let quote = if address.contains('[') { "'" } else { "" };
    view::print(&format!("sudo clew join{flag} {quote}{address}{quote} <<<'{token}'\n"))
}

fn show_config(resourcemanagers: Vec<String>, token: String, ca: String) -> Result<()> {
    view::print(&toml::to_string(&ClientConfig { resourcemanagers, token, agent: None, ca })?)
}

fn rescue(config: &clew_rm::Config) -> Result<()> {
    let authority = clew_net::Authority::load(&config.credentials)?;
    let expires_ms = Some(Now::real().after(RESCUE_LIFE).unix_ms);
    let claims = Claims { user: "root".into(), admin: true, expires_ms, ..Claims::default() };
    let address = config.advertise.clone().unwrap_or(config.listen.to_string());
    show_config(vec![address], authority.token_signer().sign(&claims), authority.certificate())
}

fn list(tokens: &[TokenStatus]) -> String {
    let mut table = Table::default();
    table.row(["ID", "KIND", "HOLDER", "ISSUED BY", "EXPIRES"]);
    for token in tokens {
        let left = Span::ms(token.expires_ms.saturating_sub(Now::real().unix_ms));
        let expires = if token.revoked { "revoked".into() } else { format!("in {left}") };
        let kind = view::word(token.kind().as_str_name());
        table.row([&token.id, &kind, &token.holder, &token.issued_by, &expires]);
    }
    table.to_string()
}

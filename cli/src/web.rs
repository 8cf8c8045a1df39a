//! `clew ui`, and the daemons' HTTP servers.

use std::{future::pending, net::SocketAddr};

use anyhow::Result;
use clew_proto::Span;
use clew_web::{Server, metrics};

use crate::{
    Code,
    beside::{Beside, Start},
    view,
};

pub async fn sign_in() -> Result<Code> {
    let link = crate::connect()?.sign_in_link().await?;
    view::notice(&format!("open this link within {}; it works once", Span::ms(link.life_ms)));
    let listen = link.url.split('/').nth(2).and_then(|host| host.parse::<SocketAddr>().ok());
    if let (Some(listen), Some((host, _))) = (listen, link.only_at.rsplit_once(':'))
        && host != listen.ip().to_string()
    {
        view::notice(&format!(
            "the UI listens only on {host}; from another machine, first run: ssh -N -L {listen}:{listen} {host}"
        ));
    }
    view::print(&format!("{}\n", view::plain(&link.url)))?;
    Ok(0)
}

/// Opens the ports, if the config asks for any, and gives what starts their servers.
pub fn at_resourcemanager(config: &clew_rm::Config) -> Result<Option<Start<clew_rm::Inside>>> {
    if config.web.is_none() && config.metrics_listen.is_none() {
        return Ok(None);
    }
    let (beside, hadoop) = (Beside::new()?, config.hadoop.clone());
    let listen = |address| beside.listen(address);
    let web = config.web.as_ref().map(|web| Server::open(web, hadoop, listen)).transpose()?;
    let scraped = config.metrics_listen.map(listen).transpose()?;
    Ok(Some(Box::new(move |inside| {
        beside.start(async move {
            if let Some(listener) = scraped {
                let inside = inside.clone();
                tokio::spawn(async { metrics::serve_resourcemanager(listener, inside).await });
            }
            match web {
                Some(web) => web.serve(inside).await,
                None => pending().await,
            }
        });
    })))
}

/// Likewise.
pub fn at_node(config: &clew_agent::Config) -> Result<Option<Start<clew_agent::Inside>>> {
    let Some(address) = config.metrics_listen else { return Ok(None) };
    let beside = Beside::new()?;
    let listener = beside.listen(address)?;
    Ok(Some(Box::new(move |inside| {
        beside
            .start(async { metrics::serve_node(listener, move || inside.clone().census()).await });
    })))
}

//! `clew ui`.

use std::net::SocketAddr;

use anyhow::Result;
use clew_proto::Span;

use crate::{Code, view};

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

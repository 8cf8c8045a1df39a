//! Calls about tokens, tickets, signing in and nodes' certificates.

use std::time::Duration;

use clew_proto::v1::{
    Empty, IssuedToken, Member, NodeRef, SignInLink, Ticket, TicketRequest, TokenRef, TokenRequest,
    TokenStatus, token_status::Kind, trust_client::TrustClient,
};

use crate::{Client, Error};

impl Client {
    pub async fn ticket(&self, life: Duration) -> Result<Ticket, Error> {
        let request = TicketRequest { life_ms: life.as_millis().try_into().unwrap_or(u64::MAX) };
        let issue = async |link, it| TrustClient::new(link).issue_ticket(it).await;
        self.call(request, issue).await
    }

    /// A link that signs one browser in to the web UI as this user.
    pub async fn sign_in_link(&self) -> Result<SignInLink, Error> {
        self.call(Empty {}, async |link, it| TrustClient::new(link).open_sign_in(it).await).await
    }

    /// `holder` is a user; or for a join token a host, or empty for any.
    pub async fn issue_token(
        &self,
        kind: Kind,
        holder: &str,
        life: Duration,
    ) -> Result<IssuedToken, Error> {
        let life_ms = life.as_millis().try_into().unwrap_or(u64::MAX);
        let request = TokenRequest { kind: kind.into(), holder: holder.into(), life_ms };
        self.call(request, async |link, it| TrustClient::new(link).issue_token(it).await).await
    }

    /// Those that have not expired, oldest first.
    pub async fn tokens(&self) -> Result<Vec<TokenStatus>, Error> {
        let list =
            self.call(Empty {}, async |link, it| TrustClient::new(link).list_tokens(it).await);
        Ok(list.await?.tokens)
    }

    pub async fn revoke_token(&self, id: &str) -> Result<TokenStatus, Error> {
        let token = TokenRef { id: id.into() };
        self.call(token, async |link, it| TrustClient::new(link).revoke_token(it).await).await
    }

    /// Gives the node's record as it was before.
    pub async fn revoke_node(&self, name: &str) -> Result<Member, Error> {
        let node = NodeRef { name: name.into() };
        self.call(node, async |link, it| TrustClient::new(link).revoke_node(it).await).await
    }
}

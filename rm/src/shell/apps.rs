//! Questions about apps, put to the core and then to the history.

use std::cmp::Reverse;

use clew_proto::{
    AppId, ContainerId,
    v1::{AppFilter, AppList, AppStatus, ContainerList, UsageFilter, UsageList},
};
use tonic::{Code, Status};

use super::Handle;
use crate::{
    cluster::{Caller, Cluster, Reply, Request},
    history::{History, Shelved},
    search::page,
};

#[derive(Clone)]
pub struct Apps {
    pub core: Handle,
    pub history: History,
}

pub enum Found<T> {
    /// With the app's owner.
    Core(String, T),
    History(Shelved),
}

impl<T> Found<T> {
    pub fn owner(&self) -> &str {
        match self {
            Self::Core(owner, _) => owner,
            Self::History(app) => app.owner(),
        }
    }
}

impl Apps {
    /// What `read` gives, if the core has the app.
    pub async fn find<T: Send + 'static>(
        &self,
        id: AppId,
        read: impl Fn(&Cluster) -> Result<T, Status> + Copy + Send + 'static,
    ) -> Result<Found<T>, Status> {
        let in_core = move |core: &Cluster| Ok(Found::Core(core.owner(id)?, read(core)?));
        let unless_gone =
            move |core: &Cluster| (!core.has_let_go(id)).then(|| in_core(core)).transpose();
        if let Some(found) = self.core.query(unless_gone).await? {
            return Ok(found);
        }
        match self.history.find(id).await? {
            Some(app) => Ok(Found::History(app)),
            // The core has the words for it, and makes sure that it still leads.
            None => self.core.query(in_core).await,
        }
    }

    pub async fn status(&self, found: Found<AppStatus>) -> Result<AppStatus, Status> {
        match found {
            Found::Core(_, status) => Ok(status),
            Found::History(app) => Ok(self.history.details(app).await?.status.unwrap_or_default()),
        }
    }

    /// The history has an app's containers as one page.
    pub async fn containers(
        &self,
        found: Found<ContainerList>,
        after: u64,
    ) -> Result<ContainerList, Status> {
        let mut list = match found {
            Found::Core(_, list) => return Ok(list),
            Found::History(app) => self.history.details(app).await?.containers.unwrap_or_default(),
        };
        list.containers.retain(|it| it.id.parse().is_ok_and(|ContainerId(id)| id > after));
        Ok(list)
    }

    pub async fn list(&self, filter: AppFilter) -> Result<AppList, Status> {
        let listed =
            self.core.query(move |core| Ok((core.list_apps(&filter), core.search(&filter))));
        let (AppList { mut apps, .. }, search) = listed.await?;
        let limit = search.limit;
        apps.extend(self.history.search(search).await?);
        // An app that is on its way may be in both.
        apps.sort_by_key(|app| Reverse(app.id));
        apps.dedup_by_key(|app| app.id);
        Ok(page(apps.into_iter(), limit))
    }

    pub async fn usage(&self, filter: UsageFilter) -> Result<UsageList, Status> {
        let counted = self.core.query(move |core| {
            let scope = core.scope(&filter);
            Ok((core.usage(&scope), core.app_ids(), scope))
        });
        let (mut tally, counted, scope) = counted.await?;
        for row in UsageList::from(self.history.usage(scope, counted).await?).rows {
            tally.add(&row.user, &row.queue, &row);
        }
        Ok(tally.into())
    }

    /// An app in the history takes a request as any that has ended does.
    pub async fn call(&self, caller: Caller, request: Request) -> Result<Reply, Status> {
        let (id, kill) = match request {
            Request::Kill(app) => (app, true),
            Request::Move { app, .. } | Request::SetPriority { app, .. } => (app, false),
            _ => return self.core.call(caller, request).await,
        };
        let refusal = match self.core.call(caller.clone(), request).await {
            Err(refusal) if refusal.code() == Code::NotFound => refusal,
            answer => return answer,
        };
        let Found::History(app) = self.find(id, |_| Ok(())).await? else { return Err(refusal) };
        let status = self.status(Found::History(app)).await?;
        let (owner, queue) = (status.user.clone(), status.queue.clone());
        self.core.query(move |core| core.check_in_charge(&caller, id, &owner, &queue)).await?;
        if kill { Ok(Reply::App(status.into())) } else { Err(Cluster::has_ended(id)) }
    }
}

//! A `dev` cluster as its web UI's users meet it.

use std::{fs, ops::Deref, thread};

use clew_client::ClientConfig;
use clew_net::{Dialer, Role};
use clew_proto::v1::{MasterRegistration, MasterReport, Progress, masters_client::MastersClient};
use clew_test_support::{Clew, Dev, Running, wait_for};
use tokio_stream::StreamExt;

use crate::http::{Answer, curl};

/// The config of the cluster's starter, who is an admin.
pub const ADMIN: &str = "dev/client.toml";

pub struct Site {
    pub dev: Dev,
    pub url: String,
}

/// A session or a token, and where it is used.
pub struct Bearer {
    pub url: String,
    pub secret: String,
}

impl Site {
    /// One node, with room for two tasks.
    pub fn start(options: &str) -> Self {
        Self::start_in(Clew::new(env!("CARGO_BIN_EXE_clew")), options)
    }

    pub fn start_in(clew: Clew, options: &str) -> Self {
        let dev = clew.dev(&format!("--node-cpus 2 --node-memory 2G {options}"));
        let url = dev.run("ui").ok().split_once("/#").unwrap().0.to_owned();
        Self { dev, url }
    }

    /// The cluster's own loopback address.
    pub fn host(&self) -> &str {
        self.url.trim_start_matches("http://").split_once(':').unwrap().0
    }

    /// Issues a token for `name`, in a config of that name. Gives the token's id.
    pub fn add_user(&self, name: &str) -> String {
        self.write(name, self.run(&format!("token issue --user {name}")).ok());
        let tokens = self.json("token list");
        let own = tokens.as_array().unwrap().iter().find(|token| token["holder"] == name);
        own.unwrap()["id"].as_str().unwrap().into()
    }

    pub fn config(&self, config: &str) -> ClientConfig {
        clew_config::load(&self.path(config)).unwrap()
    }

    pub fn link(&self, config: &str) -> String {
        let mut ui = self.command("ui", None);
        Running::start(ui.env("CLEW_CONFIG", self.path(config))).wait().ok().trim().into()
    }

    pub fn redeem(&self, link: &str) -> Answer {
        curl(&format!("{}/api/sign-in", self.url), &["--data", link.split_once('#').unwrap().1])
    }

    pub fn session(&self, config: &str) -> Bearer {
        let secret = self.redeem(&self.link(config)).json()["session"].as_str().unwrap().into();
        Bearer { url: self.url.clone(), secret }
    }

    pub fn token(&self, config: &str) -> Bearer {
        Bearer { url: self.url.clone(), secret: self.config(config).token }
    }

    /// Starts an app whose master reports `progress` until the app ends.
    pub fn report(&self, progress: Progress) -> u64 {
        let script = r#"echo "$CLEW_TOKEN" >"$0/token-$CLEW_APP"; exec sleep 600"#;
        let app: u64 = self.sh("app submit --detach", script).ok().trim().parse().unwrap();
        let token = wait_for("the master's token", || {
            fs::read_to_string(self.path(&format!("token-{app}")))
                .ok()
                .filter(|it| it.ends_with('\n'))
        });
        let ClientConfig { ca, resourcemanagers, .. } = self.config(ADMIN);
        let attend = async move {
            let dialer = Dialer::with_token(&ca, &token).unwrap();
            let link = dialer.connect(&resourcemanagers[0], Role::ResourceManager).await.unwrap();
            let register = Some(MasterRegistration::default());
            let first = MasterReport { register, ..MasterReport::default() };
            let later = MasterReport { progress: Some(progress), ..MasterReport::default() };
            let later = tokio_stream::iter(std::iter::repeat(later));
            let reports = tokio_stream::once(first)
                .chain(later.throttle(std::time::Duration::from_millis(500)));
            let mut news = MastersClient::new(link).attend(reports).await.unwrap().into_inner();
            while let Ok(Some(_)) = news.message().await {}
        };
        thread::spawn(|| tokio::runtime::LocalRuntime::new().unwrap().block_on(attend));
        self.wait_json(&format!("app status {app}"), |app| app["progress"].is_object());
        app
    }
}

impl Deref for Site {
    type Target = Dev;

    fn deref(&self) -> &Dev {
        &self.dev
    }
}

impl Bearer {
    pub fn get(&self, path: &str) -> Answer {
        self.send(path, &[])
    }

    pub fn post(&self, path: &str) -> Answer {
        self.send(path, &["--request", "POST"])
    }

    pub fn send(&self, path: &str, options: &[&str]) -> Answer {
        curl(
            &format!("{}{path}", self.url),
            &[&["--oauth2-bearer", &self.secret], options].concat(),
        )
    }
}

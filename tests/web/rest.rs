//! YARN's REST API. `yarn_client.py` has the calls of PyPI's yarn-api-client.

use std::process::Command;

use clew_test_support::{Clew, Running};

use crate::{
    TOP,
    http::curl,
    site::{ADMIN, Site},
};

#[test]
#[ignore = "needs yarn-api-client"]
fn yarns_python_client_reads_submits_and_kills() {
    let clew = Clew::new(env!("CARGO_BIN_EXE_clew"));
    clew.write(
        "queues.toml",
        "[[queue]]\nname = 'default'\n[[queue]]\nname = 'batch.etl'\nguarantee = '25%'",
    );
    let site = Site::start_in(clew, "--hadoop --queues queues.toml");
    site.add_user("guest");
    site.run("run --name done -- true").ok();
    site.run("run --name broken -- false").fails(1, &[]);

    let mut python = Command::new(format!("{TOP}/target/servers/python/bin/python"));
    python.arg(format!("{TOP}/tests/web/yarn_client.py")).current_dir(site.path(""));
    python.env("URL", &site.url).env("no_proxy", "*");
    python.env("TOKEN", site.config(ADMIN).token).env("GUEST", site.config("guest").token);
    Running::start(&mut python).wait().ok();
}

#[test]
#[ignore = "needs curl"]
fn errors_have_yarns_form() {
    let site = Site::start("");
    let (admin, guest) = (site.token(ADMIN), site.add_user("guest"));
    let get = |path: &str| admin.get(&format!("/ws/v1/cluster{path}"));
    curl(&format!("{}/ws/v1/cluster/apps?user.name=root", site.url), &[]).is(401, "no token");
    get("").is(200, "clusterInfo");
    get("/apps?states=asleep").is(400, r#""exception":"BadRequestException""#);
    get("/nodes?states=running,asleep").is(400, "asleep is not one of");
    get(&format!("/apps?applicationTags={}", "a,".repeat(101))).is(400, "at most 100 words");
    get("/apps?limit=-1").is(400, "RemoteException");
    get("/apps/application_1_1").is(404, "org.apache.hadoop.yarn.webapp.NotFoundException");
    get("/reservation/list").is(404, "does not have this part");
    admin.send("/ws/v1/cluster/apps", &["--json", "{"]).is(400, "RemoteException");
    admin.send("/ws/v1/cluster/apps", &["--json", "[]"]).is(400, "`application-id` is missing");
    admin.post("/ws/v1/cluster/apps/new-application").is(400, "need [hadoop]");

    site.token("guest").get("/ws/v1/cluster/nodes").ok();
    site.run(&format!("token revoke {guest}")).ok();
    site.token("guest").get("/ws/v1/cluster/nodes").is(401, "revoked");
}

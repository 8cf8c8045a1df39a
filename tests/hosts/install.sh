# shellcheck shell=bash
# shellcheck disable=SC2016 # The guests' shells expand what is quoted.
# Steps on a cluster with one ResourceManager. node-3 has the bare program, and no package.

: "${work:?}"

# Runs a section of the install page in guest $1, as a user who may sudo.
follow() {
  as admin "$1" "$(commands install "$2")"
}

install_clew() {
  on "$1" 'useradd --create-home --groups sudo admin
    echo "%sudo ALL=NOPASSWD: ALL" >/etc/sudoers.d/admin
    printf "192.168.56.1%s node-%s\n" 1 1 2 2 3 3 >>/etc/hosts'
  if (($1 < 3)); then
    on "$1" "cp $work/old/*.deb ~admin"
    expect 'Setting up clew' follow "$1" 'Install the package'
  else
    on "$1" "dpkg-deb --extract $work/old/*.deb /tmp/unpacked
      install -D /tmp/unpacked/usr/bin/clew ~admin/.cargo/bin/clew"
    follow "$1" 'Without the package'
  fi
}

# Keeps the line that a section prints for other hosts to run.
join_line() {
  follow 1 "$1" | tee "$work/said" | grep '^sudo clew join node-1:7400 ' || fail "$(<"$work/said")"
}

follow_the_install_page() {
  local line
  each install_clew
  line=$(join_line 'Start a cluster')
  expect 'joined the cluster as node-2' as admin 2 "$line"
  line=$(join_line 'Add nodes')
  expect 'joined the cluster as node-3' as admin 3 "$line"
  expect '(node-[123] +[a-z]+ +cgroup.*){3}(admin on node-[123].*){3}' follow 3 'Run a job'
}

units_are_sound() {
  expect '^$' on 1 'systemd-analyze verify --man=no /usr/lib/systemd/system/clew*'
  expect '^$' on 1 'for page in $(grep -ho "man:[a-z-]*" /usr/lib/systemd/system/clew*); do
    test -s /usr/share/man/man1/${page#man:}.1.gz; done'
  expect 'Overall exposure level' on 1 'systemd-analyze security --threshold=24 clew-resourcemanager'
  expect '^clew-node.*CapPrm:.0+.CapEff:.0+.CapBnd:.0+$' on 3 '
    cd /proc/$(systemctl show --value --property MainPID clew-nodemanager)
    stat --format %U .; grep -E "Cap(Prm|Eff|Bnd)" status'
  expect '^6 joined the cluster' on 3 'journalctl --output json --identifier clew-nodemanager |
    jq -r "select(.MESSAGE | test(\"joined\")) | .PRIORITY + \" \" + .MESSAGE"'
}

an_ordinary_users_private_cluster_has_real_limits() {
  local limits='cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); pwd; cat memory.max cpu.max'
  local script="clew doctor; clew run --local --memory 32M --cpus 0.5 -- sh -c ${limits@Q}"
  # Only a login has a systemd of its own.
  expect 'Enforcement +cgroup.*by cgroup.*/user@.*/clew-[0-9]+\.scope/.*33554432.50000 100000$' \
    on 2 "runuser --login admin --shell /bin/bash --command ${script@Q}"
  expect 'by monitor' as admin 2 'clew run --local -- true'
}

stopping_a_node_stops_its_containers_in_order() {
  local app task='[ "$CLEW_NODE" != node-2 ] && exit
    trap "sleep 1; touch /tmp/tidied; exit 1" TERM; touch /tmp/started; while :; do sleep 1; done'
  app=$(as admin 1 "clew run --detach --node node-2 --strict -- sh -c ${task@Q}")
  await 2 'test -e /tmp/started'
  on 2 'systemctl stop clew.slice; test -e /tmp/tidied'
  expect '^$' on 2 'ls /var/lib/clew/node/work; pgrep --uid clew-node || true
    find /sys/fs/cgroup -path "*/clew.slice/*"'
  expect '^success$' property 2 clew-launcher Result
  as admin 1 "clew app kill $app"
}

# Starts node-2's launcher with the drop-in $2 for the unit $1, which must keep it from starting.
refusal_with() {
  on 2 "mkdir /run/systemd/system/$1.d; printf '$2\n' >/run/systemd/system/$1.d/test.conf
    systemctl daemon-reload
    if systemctl start clew-launcher; then exit 1; fi
    systemctl stop clew.slice; rm -r /run/systemd/system/$1.d
    journalctl --sync; journalctl --identifier clew-launcher --priority err --lines 1"
}

a_launcher_says_what_its_cgroup_lacks() {
  expect 'clew-launcher.service is not delegated.*Delegate=yes' \
    refusal_with clew-launcher.service '[Service]\nDelegate=no'
  expect 'clew-launcher.service was not given the cpu controller' \
    refusal_with clew.slice '[Slice]\nDisableControllers=cpu'
}

remove_clew() {
  if (($1 < 3)); then
    expect 'Purging' follow "$1" 'Remove the package'
  else
    follow "$1" 'Remove an install without the package'
  fi
  expect '^$' on "$1" 'pgrep -l clew || true
    find /etc /usr/bin /usr/local /usr/lib/systemd /var/lib /run -maxdepth 4 -name "clew*"'
}

removal_leaves_nothing() {
  each remove_clew
}

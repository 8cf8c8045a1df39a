# shellcheck shell=bash
# shellcheck disable=SC2016 # The guests' shells expand what is quoted.
# Steps on a cluster with etcd and a standby, most of them under one long job.

: "${work:?}"

provision() {
  expect 'Setting up clew' on "$1" "vagrant/provision $work/old/*.deb"
  on "$1" vagrant/enrol
}

provision_as_vagrant_does() {
  local command
  while read -r command; do
    grep -qF "($command)" vagrant/enrol || fail "vagrant/enrol departs from the page: $command"
  done < <(commands install 'With a standby')
  each provision
  expect 'alice on node-1.*bob on node-3' on 3 vagrant/smoke
}

configs_reload() {
  local n pid
  pid=$(property 3 clew-nodemanager MainPID)
  on 3 'echo "rak = \"east\"" >>/etc/clew/nodemanager.toml'
  expect_status 1 'failed' on 3 'systemctl reload clew-nodemanager'
  await 3 'journalctl --unit clew-nodemanager | grep "did you mean .rack"'
  on 3 'sed -i s/^rak/rack/ /etc/clew/nodemanager.toml; systemctl reload clew-nodemanager'
  await 1 'clew node list | grep "node-3.*east"'
  expect "^$pid$" property 3 clew-nodemanager MainPID

  # An emulated guest may stall for longer than a node may be silent by default.
  for n in 1 2; do
    on "$n" "printf '[timeouts]\nheartbeat = \"3s\"\nnode = \"$((${patience:?} / 15))s\"\n' \
      >>/etc/clew/resourcemanager.toml; systemctl reload clew-resourcemanager"
    await "$n" 'journalctl --identifier clew-resourcemanager | grep reloading &&
      systemctl status clew-resourcemanager | grep "Status: .serving"'
  done
}

# Each node has one CPU, so each gets one task.
start_a_long_job() {
  local n task='echo $$ >>/tmp/long; echo "$CLEW_TASK_INDEX" >/tmp/index
    until [ -e /tmp/go ]; do sleep 2; done; echo "$CLEW_TASK_INDEX" >>/tmp/done'
  job=$(as alice 3 "clew run --detach --tasks 3 --cpus 0.6 --memory 48M -- sh -c ${task@Q}")
  for n in 1 2 3; do await "$n" 'test -s /tmp/index'; done
}

# It has started once, still runs, and has its limits within the launcher's own cgroup.
long_task_is_intact() {
  expect '^/sys/fs/cgroup/clew.slice/clew-launcher.service/clew-[^ ]*.50331648.60000 100000$' on "$1" '
    cd /sys/fs/cgroup$(cut -d: -f3 "/proc/$(</tmp/long)/cgroup"); pwd; cat memory.max cpu.max'
}

small='clew run --cpus 0.4 --memory 32M'

users_are_kept_apart() {
  expect 'bob.his own' as bob 2 "echo his own >note; $small --file note -- sh -c 'id -un; cat note'"
  expect_status 1 'error' as bob 2 "clew logs $job"
  expect_status 1 'error' as bob 2 "clew app kill $job"
  expect_status 2 'Permission denied' as bob 2 'ls /proc/$(</tmp/long)/cwd/'
  expect_status 2 '(Permission denied.*){3}' as bob 2 \
    'ls /var/lib/clew/{resourcemanager,node/credentials,node/logs}'
}

the_kernel_kills_a_hog_and_no_other() {
  expect_status 137 'memory' as bob 1 "$small --node node-3 --strict -- tail /dev/zero"
  expect 'Memory cgroup out of memory: Killed process [0-9]+ \(tail\)' on 3 dmesg
  long_task_is_intact 3
}

limits_and_containers_outlive_reloads_and_restarts() {
  on 3 'systemctl daemon-reload; systemctl daemon-reexec; systemctl restart clew-nodemanager'
  long_task_is_intact 3
  # The controllers must still reach a new container.
  expect '33554432$' as bob 3 "$small --node node-3 --strict -- \
    sh -c 'cat /sys/fs/cgroup\$(cut -d: -f3 /proc/self/cgroup)/memory.max'"
  expect '^/sys/fs/cgroup/clew.slice$' on 3 'ls -d /sys/fs/cgroup/clew*'
}

upgrade() {
  on "$1" "rm -f ~admin/*.deb; cp $work/new/*.deb ~admin"
  expect 'Unpacking clew .*0test2.* over' as admin "$1" "$(commands operate Upgrade)"
  expect '^/usr/bin/clew./usr/bin/clew \(deleted\)$' on "$1" 'for unit in clew-{nodemanager,launcher}; do
    readlink /proc/$(systemctl show --value --property MainPID $unit)/exe; done'
  long_task_is_intact "$1"
}

an_upgrade_keeps_the_job() {
  each upgrade
  # Its master is the new program, started by an old launcher.
  expect 'upgraded$' as bob 3 "$small -- echo upgraded"
}

watchdogs_are_fed() {
  local unit
  for unit in clew-{resourcemanager,nodemanager,launcher}; do
    await 1 "eval \$(systemctl show $unit --property WatchdogTimestampMonotonic,ActiveEnterTimestampMonotonic)
      ((WatchdogTimestampMonotonic > ActiveEnterTimestampMonotonic + 10000000))"
    expect '^0$' property 1 "$unit" NRestarts
  done
}

the_job_outlives_the_leaders_host() {
  local leader standby
  case $(as alice 3 'clew cluster status --json | jq -r .leader') in
    node-1:7400) leader=1 standby=2 ;;
    192.168.56.12:7400) leader=2 standby=1 ;;
    *) fail "no known ResourceManager leads" ;;
  esac
  power_off "$leader"
  await "$standby" "clew node list | grep 'node-$leader *lost'"
  long_task_is_intact "$standby"
  long_task_is_intact 3
  on "$standby" 'touch /tmp/go'
  on 3 'touch /tmp/go'
  as alice 3 "clew app wait $job"
  [[ $({ on "$standby" 'cat /tmp/done' && on 3 'cat /tmp/done'; } | sort | xargs) == '0 1 2' ]] ||
    fail "the tasks did not each end once"
}

# shellcheck shell=bash
# Three guests, node-1 to node-3, on one link. Source this in a network namespace of its own, with
# $work naming an empty directory.

: "${work:?}"
# Seconds for any one step. Only a failing test waits it out.
patience=${HOSTS_PATIENCE:-300}

# Gives each guest these files, and waits until all answer.
boot() {
  local n
  ip link set lo up
  for n in 1 2 3; do
    mkfifo "$work/$n".{in,out}
    GUEST_MEMORY=1024 GUEST_TIMEOUT=$((patience * 12)) GUEST_OPTIONS="-smp 1 -pidfile $work/$n.pid
      -serial pipe:$work/$n -netdev socket,id=link,mcast=239.0.0.1:5000,localaddr=127.0.0.1
      -device virtio-net-pci,netdev=link,mac=52:54:00:00:00:0$n,romfile= ${GUEST_OPTIONS:-}" \
      tests/guest/run tests/hosts/serve "$@" -- tests/hosts/serve "$n" >"$work/$n.log" 2>&1 &
  done
  for n in 1 2 3; do answer "$n"; done
}

# Runs a script as root in guest $1. Its output and its status become ours.
on() {
  printf '%s\0' "$2" 1<>"$work/$1.in"
  answer "$1"
}

answer() {
  local reply
  IFS= read -rd '' -t "$patience" reply <>"$work/$1.out" || {
    echo "node-$1 has not answered for $patience s" >&2
    cat "$work/$1.log" >&2
    return 1
  }
  [[ -z ${reply#* } ]] || printf '%s\n' "${reply#* }"
  return "${reply%% *}"
}

# As `on`, but as the user $1, in their home.
as() {
  on "$2" "cd ~$1; exec runuser -u $1 -- bash -euo pipefail -c ${3@Q}"
}

# Calls a function with each guest's number, all at once.
each() {
  local n jobs=() status=0
  for n in 1 2 3; do
    "$1" "$n" &
    jobs+=($!)
  done
  for n in "${jobs[@]}"; do wait "$n" || status=$?; done
  return "$status"
}

is_up() {
  [[ -s $work/$1.pid ]]
}

# With no warning to the guest.
power_off() {
  if is_up "$1"; then
    kill -KILL "$(<"$work/$1.pid")" || true
    rm "$work/$1.pid"
  fi
}

# shellcheck shell=bash
# What the steps are written with.

step() {
  echo "== [$SECONDS s] $1"
  "$@"
}

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Runs a command, which must succeed and print something that matches the pattern $1.
expect() {
  expect_status 0 "$@"
}

expect_status() {
  local wanted=$1 pattern=$2 status=0 output
  shift 2
  output=$("$@") || status=$?
  [[ $status == "$wanted" && $output =~ $pattern ]] ||
    fail "${*@Q}"$'\n'"wanted status $wanted and /$pattern/, but got $status and:"$'\n'"$output"
}

# Waits until the script $2 succeeds in guest $1.
await() {
  on "$1" "until { $2; } &>/dev/null; do ((SECONDS < ${patience:?} - 10)); sleep 1; done" ||
    fail "gave up waiting for: $2"
}

# The commands under the heading $2 of the page $1 in docs/.
commands() {
  awk -v heading="## $2" '
    /^## / { within = $0 == heading }
    /^```/ { code = $0 == "```sh"; next }
    within && code { print; found = 1 }
    END { if (!found) print "echo the page has no such commands; false" }
  ' "docs/$1.md"
}

# A property of a unit in guest $1.
property() {
  on "$1" "systemctl show --value --property $3 $2"
}

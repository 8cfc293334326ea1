#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<'TEXT'
Private servers on loopback, for tests and benchmarks.

  tests/servers.sh start KIND DIR PORT   start one with its data in DIR, and print its URL
  tests/servers.sh stop KIND DIR         stop it cleanly, if it runs
  tests/servers.sh crash KIND DIR        end it as a crash would

KIND is postgres, mariadb or redis (the system's packages), or one that `tests/run --compat`
installs under $CRONCE_TEST_TOOLS (~/.cache/cronce-test-tools), such as mysql57 or valkey.
Starting again on the same DIR keeps a database's data. The log is DIR/server.log.
With DIR/server.pem and DIR/server.key, a server speaks TLS.
TEXT
}

die() {
  echo "servers.sh: $*" >&2
  exit 1
}

# Prints the path of one of this kind's programs.
program() {
  local search
  case $kind in
    # Debian keeps PostgreSQL's server programs off PATH, in a folder for each version.
    postgres) search=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -rV | paste -sd:):$PATH ;;
    mariadb | redis) search=$PATH:/usr/sbin:/usr/libexec ;;
    *) search=${CRONCE_TEST_TOOLS:-$HOME/.cache/cronce-test-tools}/$kind/bin ;;
  esac
  PATH=$search type -P "$1" || die "$1 is not installed; see tests/run --help"
}

# A zombie has let go of its port and files, but only once all its threads have ended.
alive() {
  grep -qs '^State:[[:space:]]*[^ZX[:space:]]' "/proc/$1/task/"*/status
}

# Prints the server's pid. The command line tells it from a process that reuses a stale one.
running_pid() {
  local pid
  [[ -s $dir/server.pid ]] || return 1
  pid=$(<"$dir/server.pid")
  alive "$pid" && grep -qsF -- "$dir" "/proc/$pid/cmdline" && echo "$pid"
}

fail_with_log() {
  tail -n 20 "$2" >&2
  die "$kind $1; its log is $2"
}

# Runs a command that fills DIR/data, unless an earlier start did.
initialise() {
  [[ ! -e $dir/initialised ]] || return 0
  [[ ! -e $dir/data ]] || die "$dir/data is not a finished $kind data folder; remove it"
  install -d -m 700 "${data_owner[@]}" "$dir/data"
  "$@" >"$dir/init.log" 2>&1 </dev/null || fail_with_log "could not be initialised" "$dir/init.log"
  touch "$dir/initialised"
}

# Starts a server and waits for its own word that it is ready, since an answer on the port
# could come from another process.
launch() {
  local log=$dir/server.log deadline=$((SECONDS + 120)) pid
  [[ ! -e $log ]] || cat "$log" >>"$dir/earlier.log"
  : >"$log"
  setsid "$@" >>"$log" 2>&1 </dev/null &
  pid=$!
  echo "$pid" >"$dir/server.pid"
  until grep -qiE 'ready (for|to accept) connections' "$log"; do
    alive "$pid" || fail_with_log "did not start" "$log"
    if ((SECONDS > deadline)); then
      kill -KILL "$pid"
      fail_with_log "was not ready in time" "$log"
    fi
    sleep 0.05
  done
}

start_postgres() {
  local initdb postgres as_owner=() tls=()
  [[ ! -e $certificate ]] || tls=(-c ssl=on -c ssl_cert_file="$certificate" -c ssl_key_file="$key")
  initdb=$(program initdb)
  postgres=$(program postgres)
  if ((EUID == 0)); then
    # PostgreSQL refuses to run as root. The capability lets it reach DIR through private
    # parent folders, whose modes are not ours to change.
    data_owner=(-o nobody)
    as_owner=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups
      --securebits=+no_setuid_fixup --inh-caps=+dac_override --ambient-caps=+dac_override)
  fi
  local first_start=true
  [[ ! -e $dir/initialised ]] || first_start=false
  echo secret >"$dir/password"
  initialise "${as_owner[@]}" "$initdb" -D "$dir/data" -U cronce --pwfile="$dir/password" \
    --auth=scram-sha-256 --encoding=UTF8 --locale=C --no-sync
  if $first_start; then
    "${as_owner[@]}" "$postgres" --single -D "$dir/data" -c exit_on_error=on postgres \
      <<<'CREATE DATABASE cronce' >>"$dir/init.log" 2>&1 ||
      fail_with_log "could not create its database" "$dir/init.log"
  fi
  # Its socket is in the data folder.
  launch "${as_owner[@]}" "$postgres" -D "$dir/data" -h 127.0.0.1 -p "$port" -k . -N 500 "${tls[@]}"
  echo "postgres://cronce:secret@127.0.0.1:$port/cronce"
}

start_mysql() {
  # A server that starts deletes the temporary tables in its tmpdir, whoever made them.
  local server installer options=(--no-defaults --datadir="$dir/data" --tmpdir="$dir" --skip-name-resolve)
  ((EUID != 0)) || options+=(--user=root)
  if [[ $kind == mariadb ]]; then
    server=$(program mariadbd)
    installer=$(program mariadb-install-db)
    initialise "$installer" "${options[@]}" --skip-test-db
  else
    server=$(program mysqld)
    local base=${server%/bin/*} messages
    # conda-forge's 5.7 does not find its messages by itself, and would leave every error blank.
    messages=$(find "$base/share" -path '*/english/errmsg.sys' -print -quit)
    options+=(--basedir="$base" --lc-messages-dir="${messages%/english/*}")
    initialise "$server" "${options[@]}" --initialize-insecure
  fi
  # MySQL 8 would also listen on a fixed second port.
  [[ $kind != mysql84 ]] || options+=(--mysqlx=OFF)
  [[ ! -e $certificate ]] || options+=(--ssl-cert="$certificate" --ssl-key="$key")
  cat >"$dir/init.sql" <<'SQL'
CREATE DATABASE IF NOT EXISTS cronce;
CREATE USER IF NOT EXISTS 'cronce'@'%' IDENTIFIED BY 'secret';
GRANT ALL ON *.* TO 'cronce'@'%' WITH GRANT OPTION;
SQL
  # After a crash, MySQL takes the old server for alive until its zombie has been reaped.
  rm -f "$dir/data/server.sock.lock"
  # The socket's path is relative to the data folder, since a full one may be too long.
  launch "$server" "${options[@]}" --bind-address=127.0.0.1 --port="$port" --socket=server.sock \
    --max-connections=500 --init-file="$dir/init.sql"
  echo "mysql://cronce:secret@127.0.0.1:$port/cronce"
}

start_redis() {
  local server scheme=redis listen=(--port "$port")
  server=$(program "${kind%%[0-9]*}-server")
  if [[ -e $certificate ]]; then
    scheme=rediss
    listen=(--port 0 --tls-port "$port" --tls-cert-file "$certificate" --tls-key-file "$key" --tls-auth-clients no)
  fi
  launch "$server" --bind 127.0.0.1 "${listen[@]}" --dir "$dir" --save '' --appendonly no \
    --set-proc-title no --unixsocket server.sock
  echo "$scheme://127.0.0.1:$port"
}

start() {
  mkdir -p "$dir"
  cd "$dir"
  ! running_pid >/dev/null || die "$kind is already running in $dir"
  case $kind in
    postgres*) start_postgres ;;
    mariadb | mysql*) start_mysql ;;
    redis* | valkey) start_redis ;;
  esac
}

# Sends the server a signal and waits until it has ended.
end() {
  local pid deadline=$((SECONDS + 30))
  pid=$(running_pid) || return 0
  # A test may have left the server frozen.
  { kill "-$1" "$pid" && kill -CONT "$pid"; } 2>/dev/null || true
  while alive "$pid"; do
    ((SECONDS < deadline)) || kill -KILL "$pid" 2>/dev/null || true
    sleep 0.02
  done
  rm -f "$dir/server.pid"
}

case ${1-}:$# in
  start:4 | stop:3 | crash:3) ;;
  --help:1 | -h:1) usage && exit ;;
  *) usage >&2 && exit 2 ;;
esac
action=$1 kind=$2 dir=$(realpath -m -- "$3") port=${4-} data_owner=()
certificate=$dir/server.pem key=$dir/server.key
[[ $kind =~ ^(postgres|mariadb|mysql|redis|valkey)[0-9]*$ ]] || die "unknown kind '$kind'"

case $action:$kind in
  start:*) start ;;
  # On SIGTERM, PostgreSQL would wait for its clients to leave.
  stop:postgres*) end INT ;;
  stop:*) end TERM ;;
  # SIGQUIT ends every backend with no checkpoint. SIGKILL would leave them running.
  crash:postgres*) end QUIT ;;
  crash:*) end KILL ;;
esac

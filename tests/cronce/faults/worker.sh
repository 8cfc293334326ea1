#!/bin/sh
# The fault suite's worker. It runs job.sh for each job, and misbehaves as the payload's "quirk" says.
say() { printf '%s\n' "$1" >&4; }
misdeed() { echo "$1" >>misdeeds; }
field() {
  value=${line#*\""$1"\":}
  value=${value%%[,\}]*}
  value=${value#\"}
  value=${value%\"}
}

case $(($$ % 12)) in
  0) misdeed never-ready && exec sleep 600 ;;
  1) misdeed exit-at-start && exit 1 ;;
esac
exec 3<"$CRONCE_JOBS" 4>>"$CRONCE_REPLY"
say '{"ready": true}'
while read -r line <&3; do
  field attempt && export CRONCE_ATTEMPT="$value"
  field fence && export CRONCE_FENCE="$value"
  field idempotency_key && export CRONCE_IDEMPOTENCY_KEY="$value"
  field quirk && quirk=$value
  field 'do'
  # shellcheck disable=SC2086 # The words are meant to be split.
  set -- $value
  [ "$CRONCE_ATTEMPT" = 1 ] || quirk=none
  misdeed "$quirk"

  # These end the attempt while a tree that holds its locks is still there, for the retry to find.
  case $quirk in
    crash | hang | garble | flood) setsid sh job.sh "$1" 600 0 "$4" & sleep 0.1 ;;
  esac
  case $quirk in
    crash) kill -9 $$ ;;
    hang) trap '' TERM && exec sleep 600 ;;
    garble) say 'PHP Warning: oops' && exec sleep 600 ;;
    flood) exec cat /dev/zero >&4 ;;
    leak) leaked=$leaked$(head -c 12000000 /dev/zero | tr '\0' x) ;;
    fork) setsid sleep 600 & ;;
    snooze) say '{"done": true, "ready": true, "snooze": "100ms"}' && continue ;;
    hold) say '{"done": true, "ready": true, "snooze": "100ms", "hold": true}' && continue ;;
  esac
  sh job.sh "$@" || say '{"error": "it failed"}'
  say '{"done": true, "ready": true}'
done

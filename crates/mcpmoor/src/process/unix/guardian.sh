# Ends the process groups of a host that has died. Its arguments and each "+ ENTRY" line on its
# input name a group, as SERIAL:GROUP:MARK; "- SERIAL" removes one. End of input means that
# the host has died.
trap '' HUP INT QUIT TERM TSTP
entries=$*
while read -r verb subject; do
  if [ "$verb" = + ]; then
    entries="$entries $subject"
  else
    set -- $entries
    entries=
    for entry; do
      case $entry in "$subject":*) ;; *) entries="$entries $entry" ;; esac
    done
  fi
done

groups= marks=
for entry in $entries; do
  entry=${entry#*:}
  groups="$groups ${entry%:*}"
  [ -z "${entry#*:}" ] || marks="$marks -e ${entry#*:}"
done

# Fails if nobody is left. A group once found empty is forgotten, as its id may be used again.
send() {
  left= found=
  for group in $groups; do
    kill "-$1" "-$group" && left="$left $group"
  done
  groups=$left
  if [ -n "$marks" ]; then
    for file in $(grep -lsF $marks /proc/[0-9]*/environ); do
      file=${file%/*}
      kill "-$1" "${file##*/}" && found=1
    done
  fi
  [ -n "$groups$found" ]
}

# Waits a second, or exits once all are gone. Not every sleep takes fractions.
linger() {
  for _ in 1 2 3 4 5; do
    send 0 || exit 0
    sleep 0.2 || { sleep 1; return; }
  done
}

linger
send TERM
send CONT
linger
send KILL

# Ends the process groups of a host that has died. Its arguments and each "+ WARD" line on its
# input name a group, as SERIAL:GROUP:MARK; "- SERIAL" takes one back. End of input means death.
trap '' HUP INT QUIT TERM TSTP
wards=$*
while read -r verb subject; do
  if [ "$verb" = + ]; then
    wards="$wards $subject"
  else
    set -- $wards
    wards=
    for ward; do
      case $ward in "$subject":*) ;; *) wards="$wards $ward" ;; esac
    done
  fi
done

groups= marks=
for ward in $wards; do
  ward=${ward#*:}
  groups="$groups ${ward%:*}"
  [ -z "${ward#*:}" ] || marks="$marks -e ${ward#*:}"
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

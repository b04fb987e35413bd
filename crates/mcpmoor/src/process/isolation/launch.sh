#!/bin/sh
# Written by mcpmoor. Lets a launcher work in `/`, away from a workspace that is not trusted, and
# starts the server in that workspace.

enter() {
    cd "$MCPMOOR_SERVER_DIR" || exit
    unset MCPMOOR_SERVER_DIR OLDPWD
}

case $1 in
leave | leave-npm)
    if [ "$1" = leave-npm ]; then export npm_config_script_shell="$0"; fi
    export MCPMOOR_SERVER_DIR="$PWD"
    cd / || exit
    shift
    exec "$@"
    ;;
enter)
    enter
    shift
    exec "$@"
    ;;
*)
    # As npm's `script-shell`, which also runs install scripts, each in its package's directory.
    if [ "${npm_lifecycle_event-}" = npx ] && [ "$PWD" = / ]; then
        enter
        export INIT_CWD="$PWD"
        unset npm_config_script_shell
    fi
    exec /bin/sh "$@"
    ;;
esac

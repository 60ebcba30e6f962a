"""`slipstream completion`."""

import click
from click.shell_completion import FishComplete, ZshComplete

# Click's script takes bash's words, which end at each colon, and a run's id has several.
_BASH = r"""_slipstream() {
    local line=${COMP_LINE:0:COMP_POINT} words kind value
    read -ra words <<< "$line"
    [[ $line == *' ' ]] && words+=('')
    local last=$((${#words[@]} - 1))
    local word=${words[last]#--*=}
    COMPREPLY=()
    while IFS=, read -r kind value; do
        case $kind in
            plain) COMPREPLY+=("${value#"${word%"$2"}"}") ;;
            file) compopt -o default ;;
            dir) compopt -o dirnames ;;
        esac
    done < <(env COMP_WORDS="${words[*]}" COMP_CWORD=$last _SLIPSTREAM_COMPLETE=bash_complete "$1")
}
complete -F _slipstream slipstream"""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands and names in a shell.

    \b
    ~/.bashrc                   eval "$(slipstream completion bash)"
    ~/.zshrc, after compinit    eval "$(slipstream completion zsh)"
    ~/.config/fish/config.fish  slipstream completion fish | source
    """
    if shell == "bash":
        click.echo(_BASH)
    else:
        kind = ZshComplete if shell == "zsh" else FishComplete
        click.echo(kind(context.find_root().command, {}, "slipstream", "_SLIPSTREAM_COMPLETE").source())

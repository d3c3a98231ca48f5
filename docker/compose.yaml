# A container that holds only the agent. docs/containers.md says what each privilege is for.
#
#   WORKSPACE=$PWD docker compose -f path/to/compose.yaml run --rm --name agent agent --allow 'src/**' -- COMMAND
#   docker exec -it agent safe-workflow watch
services:
  agent:
    image: safe-workflow
    build:
      context: ..
      dockerfile: docker/Dockerfile
    volumes:
      - ${WORKSPACE:?set WORKSPACE to the absolute path of the project}:/workspace
      - history:/var/lib/safe-workflow/stores
    environment:
      - AGENT_UID
      - AGENT_GID
    devices:
      - /dev/fuse
    cap_drop:
      - ALL
    cap_add:
      - SYS_ADMIN
      - CHOWN
      - DAC_OVERRIDE
      - FOWNER
      - FSETID
      - KILL
      - SETGID
      - SETUID
      - SETFCAP
    security_opt:
      - apparmor=unconfined
      - seccomp=./seccomp.json
      - no-new-privileges
    stdin_open: true
    tty: true

volumes:
  history:
    name: safe-workflow-history

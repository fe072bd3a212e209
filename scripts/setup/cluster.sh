# Test hosts: namespaces, a real sshd and a real Slurm. No service is started here.
debian gdb elfutils iproute2 man-db munge openssh-client openssh-server slurm-client slurmctld slurmd util-linux

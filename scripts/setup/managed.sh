# Go and Java: the oldest and newest releases that are read, those of Debian, and servers written in each.
debian golang-go default-jdk-headless etcd-server etcd-client zookeeper
conda_forge go-1.8 go-nocgo=1.8.7
conda_forge go-1.16 go-nocgo=1.16
conda_forge go-1.26 go-nocgo=1.26
for release in 11 21 25; do
  conda_forge "jdk-$release" "openjdk=$release" --no-deps
done

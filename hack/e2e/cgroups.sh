# shellcheck shell=bash
# Sourced. A node lives in a child of the current cgroup of each hierarchy, and sees nothing above it.

# Prints, for each mounted hierarchy: its type, mount point, controllers, and this process's folder in it.
cgroup_hierarchies() {
  local controllers path mount
  while IFS=: read -r _ controllers path; do
    if [[ $controllers ]]; then
      mount=$(findmnt --noheadings --first-only --output TARGET --types cgroup --options "$controllers") || continue
      echo "cgroup $mount $controllers $mount${path%/}"
    elif mount=$(findmnt --noheadings --first-only --output TARGET --types cgroup2); then
      echo "cgroup2 $mount rw $mount${path%/}"
    fi
  done </proc/self/cgroup
}

# join_cgroup NAME: moves this shell alone.
join_cgroup() {
  local controllers folder
  while read -r _ _ controllers folder; do
    mkdir "$folder/$1"
    if [[ $controllers == *cpuset* ]]; then
      cat "$folder/cpuset.cpus" >"$folder/$1/cpuset.cpus"
      cat "$folder/cpuset.mems" >"$folder/$1/cpuset.mems"
    fi
    echo 0 >"$folder/$1/cgroup.procs"
  done <<<"$(cgroup_hierarchies)"
}

# In new cgroup and mount namespaces: replaces /sys, so that it shows only the node's own links and cgroups.
remount_sys() {
  local hierarchies type mount controllers
  hierarchies=$(cgroup_hierarchies)
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r type mount controllers _; do
    mkdir -p "$mount"
    mount -t "$type" -o "${controllers/#name=/none,name=}" cgroup "$mount"
    if [[ $controllers == *,* ]]; then
      for each in ${controllers//,/ }; do ln -sfn "$mount" "/sys/fs/cgroup/$each"; done
    fi
  done <<<"$hierarchies"
}

# remove_cgroups PREFIX: fails if one of them is still in use.
remove_cgroups() {
  local folder own status=0
  while read -r _ _ _ folder; do
    for own in "$folder/$1"*; do
      [[ ! -d $own ]] || find "$own" -depth -type d -exec rmdir {} + || status=1
    done
  done <<<"$(cgroup_hierarchies)"
  return $status
}

from fabweb.shell.slots import add_navigation

add_navigation("Overview", "home", order=0)
add_navigation("Clusters", "clusters:list", order=10)
add_navigation("Jobs", "jobs:list", order=20)
add_navigation("Runs", "runs:list", order=30)

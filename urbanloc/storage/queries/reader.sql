-- login --
select name, password, rolconnlimit >= 0 and has_table_privilege(role.oid, 'public.cameras', 'select') as is_set_up
from reader
join pg_roles role on rolname = name;

-- may_create_roles --
select rolsuper or rolcreaterole from pg_roles where rolname = current_user;

-- forget --
delete from reader;

-- remember --
insert into reader (name, password) values (%(name)s, %(password)s);

-- create --
create role {role} login password {password};
alter role {role} set default_transaction_read_only = on;
grant connect on database {database} to {role};
grant usage on schema public to {role};

-- grant_view --
grant select on public.{view} to {role};

-- harmful_functions --
-- Everyone may call these by default. They take locks, write to the WAL or to large objects, or end other sessions.
-- deploy/database.sql has the same list.
select oid, proname, proowner from pg_proc
where pronamespace = 'pg_catalog'::regnamespace and proname in (
    'pg_advisory_lock', 'pg_advisory_lock_shared', 'pg_advisory_xact_lock', 'pg_advisory_xact_lock_shared',
    'pg_try_advisory_lock', 'pg_try_advisory_lock_shared', 'pg_try_advisory_xact_lock',
    'pg_try_advisory_xact_lock_shared', 'pg_logical_emit_message', 'pg_notify', 'pg_current_xact_id',
    'txid_current', 'lo_creat', 'lo_create', 'lo_from_bytea', 'pg_cancel_backend', 'pg_terminate_backend'
)

-- callable --
select distinct proname::text as name from ({functions}) harmful where has_function_privilege(oid, 'execute');

-- limit --
-- Each step that the owner has no right to is left out. A setting that an administrator has chosen stays.
do $$
declare
    step text;
    owner regrole := (select nspowner from pg_namespace where nspname = 'urbanloc');
    role pg_roles := (select each from pg_roles each where rolname in (select name from urbanloc.reader));
begin
    for step in
        select format('alter role %I connection limit 40', role.rolname) where role.rolconnlimit < 0
        union all
        select format('alter role %I set %s = %L', role.rolname, name, value)
        from (values
            ('temp_file_limit', '2GB'),
            ('log_min_messages', 'fatal'), -- An error can quote a value of any size.
            ('statement_timeout', '10min'),
            ('idle_in_transaction_session_timeout', '10min') -- An open transaction holds up vacuum and migrations.
        ) setting (name, value)
        where not exists (select from unnest(role.rolconfig) chosen where starts_with(chosen, name || '='))
        union all
        -- A member may end the role's sessions.
        select format('grant %I to %s', role.rolname, owner) where not pg_has_role(owner, role.oid, 'usage')
        union all
        select format('grant temporary on database %1$I to %2$s; revoke temporary on database %1$I from public', datname, owner)
        from pg_database
        where datname = current_database() and pg_has_role(datdba, 'usage')
          and has_database_privilege('public', oid, 'temporary')
        union all
        select format(
            'grant execute on function %1$s to %2$s; revoke execute on function %1$s from public', oid::regprocedure, owner
        )
        from ({functions}) harmful
        where pg_has_role(proowner, 'usage') and has_function_privilege('public', oid, 'execute')
    loop
        begin
            execute step;
        exception when insufficient_privilege then
            null;
        end;
    end loop;
end $$;

-- end_lock_holders --
select pg_terminate_backend(pid, 5000)
from pg_stat_activity
where usename in (select name from reader) and pg_has_role(usesysid, 'usage')
  and pid in (select pid from pg_locks where locktype = 'advisory');

-- Makes urbanloc's role and database. For psql, as an administrator, with DATABASE_PASSWORD in the environment.
-- The administrator need not be a superuser. The script may be run again, and `-v database=NAME` names another database.
\set ON_ERROR_STOP on
\getenv password DATABASE_PASSWORD
\if :{?database}
\else
    \set database urbanloc
\endif

select to_regrole('urbanloc') is null as lacks_role \gset
\if :lacks_role
    create role urbanloc login createrole password :'password';
\endif
-- Only a member of a role may give it a database.
select 'grant urbanloc to current_user' where not pg_has_role('urbanloc', 'usage') \gexec
select format('create database %I owner urbanloc encoding UTF8 template template0', :'database')
where not exists (select from pg_database where datname = :'database') \gexec

\connect :database
create extension if not exists postgis;
create extension if not exists vector;

-- urbanloc makes a read-only role for users' SQL, and limits it. These are the limits that take a superuser's help.
do $$
begin
    grant set on parameter temp_file_limit, log_min_messages to urbanloc;
exception when insufficient_privilege then
    raise warning 'Temporary files of queries are not limited. Set temp_file_limit in the parameters of the server.';
end $$;

do $$
declare
    harmful record;
begin
    -- Everyone may call these by default. They take locks, write to the WAL or to large objects, or end other sessions.
    for harmful in
        select oid::regprocedure as name, pg_has_role(proowner, 'usage') as is_ours from pg_proc
        where pronamespace = 'pg_catalog'::regnamespace and has_function_privilege('public', oid, 'execute') and proname in (
            'pg_advisory_lock', 'pg_advisory_lock_shared', 'pg_advisory_xact_lock', 'pg_advisory_xact_lock_shared',
            'pg_try_advisory_lock', 'pg_try_advisory_lock_shared', 'pg_try_advisory_xact_lock',
            'pg_try_advisory_xact_lock_shared', 'pg_logical_emit_message', 'pg_notify', 'pg_current_xact_id',
            'txid_current', 'lo_creat', 'lo_create', 'lo_from_bytea', 'pg_cancel_backend', 'pg_terminate_backend'
        )
    loop
        if not harmful.is_ours then
            raise warning 'Only a superuser can keep the read-only login from writing to the WAL. See docs/database.md.';
            return;
        end if;
        execute format('grant execute on function %s to urbanloc', harmful.name);
        execute format('revoke execute on function %s from public', harmful.name);
    end loop;
end $$;

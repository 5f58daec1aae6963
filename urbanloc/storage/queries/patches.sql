-- plan --
select id as image_id, jsonb_build_object(
    'pixels', md5(blob || case camera_model when 'EQUIRECTANGULAR' then camera_params::text else '' end)
) as inputs
from nearby_image image
where blob is not null and exists (select from owned_pose where image_id = image.id and is_current offset 0);
